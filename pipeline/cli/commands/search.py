"""Run, resume or extend a search."""

import argparse

from pipeline.cli.options import add_address, add_search_options, request_from, whole_number
from pipeline.plan.request import MOST_SEEDS_TO_CONFIRM


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_search_options(parser)
    add_address(parser, "a running cluster, as HOST:6379 or auto, or local (default: $RAY_ADDRESS, else local)")
    parser.add_argument("--trials", type=whole_number(1), help="trials in each phase (default: the search file's)")
    parser.add_argument("--warm-start", metavar="RUN", help="try that run's best settings first")
    parser.add_argument(
        "--confirm",
        type=whole_number(1, MOST_SEEDS_TO_CONFIRM),
        default=0,
        metavar="N",
        help="rerun winner and defaults with N seeds",
    )


def run(options: argparse.Namespace) -> None:
    from pipeline.cli.searching import forecast_request, run_request

    if options.dry_run:
        forecast_request(request_from(options))
        return
    finished = run_request(request_from(options))

    from pipeline.cli.summary import print_results

    print_results(finished)
