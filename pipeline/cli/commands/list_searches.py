"""List the built-in searches and their ranges, or print one's file."""

import argparse

from pipeline.formatting import counted
from search_spaces.schema import SCALES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("search", nargs="?", metavar="NAME", help="print this search's file, ready to copy")
    parser.add_argument("--scale", choices=SCALES, default="cpu", help="whose ranges to list (default: cpu)")


def run(options: argparse.Namespace) -> None:
    from search_spaces.loading import built_in_searches, find_search, load_search
    from trainables.core.files import read_bytes

    if options.search:
        print(read_bytes(find_search(options.search)).decode(errors="replace"), end="")
        return
    for name in built_in_searches():
        search = load_search(name, options.scale)
        print(f"{name}: {search.description}")
        for phase_name, phase in search.phases.items():
            trials = "as many trials as fit" if phase.trials == "auto" else counted(phase.trials, "trial")
            print(f"  {phase_name}, {trials} at the {options.scale} scale")
            for key, dimension in phase.space.items():
                print(f"    {key:<20}{dimension!s:<34} default {phase.config[key]}")
