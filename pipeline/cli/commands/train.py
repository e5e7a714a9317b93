"""Run a search's default configuration once, without Ray."""

import argparse
import json
from dataclasses import replace

from pipeline.cli.options import add_search_options, request_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_search_options(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> None:
    from pipeline.cli.searching import forecast_request, run_request

    request = replace(request_from(options), defaults_only=True)
    if options.dry_run:
        forecast_request(request)
        return
    finished = run_request(request)

    from pipeline.cli.summary import print_results
    from pipeline.views.leaderboard import result_record

    if options.json:
        print(json.dumps(result_record(finished), indent=1))
    else:
        print_results(finished)
