"""The commands that start from a search file: `search`, `train` and `list`."""

import argparse

from pipeline.cli.options import add_ignored_home, add_search_options, request_from
from pipeline.cli.terminal import print_json
from pipeline.formatting import counted
from search_spaces.schema import SCALES
from trainables.core.files import read_bytes


def add_train_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `train`."""
    add_search_options(parser, for_train=True)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run_search(options: argparse.Namespace) -> None:
    """Runs the search that the options describe, or for `train` only its defaults, and prints the results."""
    from pipeline.plan.machine import check_can_search

    check_can_search()  # On Windows, the code that runs trials cannot even be imported.

    from pipeline.cli.searching import forecast_request, run_request

    request = request_from(options)
    if request.dry_run:
        forecast_request(request)
        return
    finished = run_request(request)

    from pipeline.cli.summary import print_results
    from pipeline.views.leaderboard import result_record

    if request.defaults_only and options.json:  # Only `train` has --json.
        print_json(result_record(finished))
    else:
        print_results(finished)


def add_list_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `list`."""
    parser.add_argument("search", nargs="?", metavar="NAME", help="print this search's file, ready to copy")
    parser.add_argument(
        "--scale", choices=SCALES, default="cpu", help="the scale whose ranges are listed (default: `cpu`)"
    )
    add_ignored_home(parser)


def run_list(options: argparse.Namespace) -> None:
    """Prints the ranges of every built-in search, or the file of the one that is named."""
    from search_spaces.loading import built_in_searches, find_search, load_search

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
