"""Run, resume or extend a search."""

import argparse

from pipeline.cli.options import add_address, add_search_options, as_argument, request_from, whole_number
from pipeline.plan.request import MOST_SEEDS_TO_CONFIRM, parse_trials


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_search_options(parser)
    add_address(parser, "a running cluster, as HOST:6379 or auto, or local (default: $RAY_ADDRESS, else local)")
    parser.add_argument(
        "--trials",
        type=as_argument(parse_trials),
        metavar="N|auto",
        help="trials in each phase; auto fills --hours (default: the search file's)",
    )
    parser.add_argument("--sampler", metavar="NAME", help="tpe, random, grid or gp (default: the search file's)")
    parser.add_argument(
        "--ensemble",
        action=argparse.BooleanOptionalAction,
        help="whether an ensemble of the best trials may win, where it gains on dev (default: yes)",
    )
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
