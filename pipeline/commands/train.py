"""Run a search's default configuration once, without Ray."""

import argparse
import json

from pipeline.commands.options import add_search_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_search_options(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> None:
    from pipeline.planning import make_plan

    plan = make_plan(options, trials=1)
    if options.dry_run:
        from pipeline.dry_run.forecast import print_forecast
        from pipeline.tuning.executor import RayExecutor

        print_forecast(plan, RayExecutor())
        return

    from pipeline.display.summary import print_results, result_record
    from pipeline.driver import drive, run_in_process

    finished = drive(plan, run_in_process, defaults_only=True, logs_results=True)
    if options.json:
        print(json.dumps(result_record(finished), indent=1))
    else:
        print_results(finished)
