"""Print a run's winning settings as a search file that `train` runs."""

import argparse

from pipeline.cli.options import add_run_choice
from search_spaces.schema import SCALES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_choice(parser)
    parser.add_argument("--scale", choices=SCALES, help="carry them over to this size of a built-in search")


def run(options: argparse.Namespace) -> None:
    from pipeline.engine.best_settings import best_search_file
    from pipeline.store.runs import Home

    print(best_search_file(Home(options.home).find_run(options.run), options.scale), end="")
