"""Write a run's verdict, leaderboard, charts and wrong answers as one HTML page that stands alone."""

import argparse

from pipeline.cli.options import add_run_choice
from pipeline.formatting import visible
from trainables.core.files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_choice(parser)
    parser.add_argument("-o", "--output", type=user_path, metavar="FILE", help="default: RUN-report.html")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def run(options: argparse.Namespace) -> None:
    from pipeline.outputs import check_writable, write_text
    from pipeline.store.runs import Home

    chosen = Home(options.home).find_run(options.run)
    path = options.output or user_path(".") / f"{chosen.name}-report.html"
    check_writable(path, options.overwrite)

    from pipeline.report.page import render_report

    write_text(path, render_report(chosen))
    print(visible(str(path)))
