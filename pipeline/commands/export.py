"""Write a run's winner as a folder that stands alone, with a model card."""

import argparse

from pipeline.commands.options import add_home
from pipeline.display.messages import say
from trainables.data.files import user_path
from trainables.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's name")
    parser.add_argument("folder", metavar="DIR", type=user_path, help="a new or empty folder")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier export in DIR")
    add_home(parser)


def run(options: argparse.Namespace) -> None:
    from pipeline.export.destination import check_destination, filling
    from pipeline.export.winner import find_winner
    from pipeline.store.runs import Home

    chosen, folder = Home(options.home).find_run(options.run), options.folder
    if folder.is_relative_to(chosen.storage.resolve() / "trials"):
        raise InputError(f"{folder} lies among the trials' own files. Name a folder outside {chosen.storage}.")
    check_destination(folder, options.overwrite)
    best = find_winner(chosen)

    from pipeline.export.folder import write_export

    with filling(folder, options.overwrite) as draft:
        write_export(chosen, best, draft)
    on_sample = " on the SAMPLE" if chosen.record.is_sample else ""
    say(f"Exported {best.name} of '{chosen.name}', with {best.metrics['f1']:.2f} dev F1{on_sample}.")
    print(folder)
