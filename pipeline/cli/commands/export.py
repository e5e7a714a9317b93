"""Write a run's winner as a folder that stands alone, with a model card."""

import argparse

from pipeline.cli.options import add_home
from pipeline.cli.terminal import say
from trainables.core.files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's name")
    parser.add_argument("folder", metavar="DIR", type=user_path, help="a new or empty folder")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier export in DIR")
    add_home(parser)


def run(options: argparse.Namespace) -> None:
    from pipeline.export.folder import export_winner
    from pipeline.store.runs import Home

    chosen, folder = Home(options.home).find_run(options.run), options.folder
    best = export_winner(chosen, folder, options.overwrite)
    on_sample = " on the SAMPLE" if chosen.record.is_sample else ""
    say(f"Exported {best.name} of '{chosen.name}', with {best.metrics['f1']:.2f} dev F1{on_sample}.")
    print(folder)
