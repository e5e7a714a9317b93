"""Run, resume or extend a search."""

import argparse

from pipeline.commands.options import add_search_options, whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_search_options(parser)
    parser.add_argument("--trials", type=whole_number(1), help="trials in each phase (default: the search file's)")
    parser.add_argument("--warm-start", metavar="RUN", help="try that run's best settings first")
    parser.add_argument(
        "--confirm", type=whole_number(1, 100), default=0, metavar="N", help="rerun winner and defaults with N seeds"
    )


def run(options: argparse.Namespace) -> None:
    from pipeline.planning import make_plan

    plan = make_plan(options, options.trials, options.warm_start, options.confirm)

    from pipeline.display.summary import print_results
    from pipeline.driver import drive
    from pipeline.tuning.executor import RayExecutor

    with RayExecutor() as executor:
        finished = drive(plan, executor.run_phase)
    print_results(finished)
