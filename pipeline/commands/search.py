"""Run, resume or extend a search."""

import argparse
from typing import TYPE_CHECKING

from pipeline.commands.options import add_address, add_search_options, whole_number

if TYPE_CHECKING:
    from pipeline.tuning.executor import RayExecutor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_search_options(parser)
    add_address(parser, "a running cluster, as HOST:6379 or auto, or local (default: $RAY_ADDRESS, else local)")
    parser.add_argument("--trials", type=whole_number(1), help="trials in each phase (default: the search file's)")
    parser.add_argument("--warm-start", metavar="RUN", help="try that run's best settings first")
    parser.add_argument(
        "--confirm", type=whole_number(1, 100), default=0, metavar="N", help="rerun winner and defaults with N seeds"
    )


def run(options: argparse.Namespace) -> None:
    from pipeline.planning import make_plan

    with _executor(options.address) as executor:
        plan = make_plan(options, options.trials, options.warm_start, options.confirm, executor.has_gpus)
        plan = executor.prepare(plan)
        if options.dry_run:
            from pipeline.dry_run.forecast import print_forecast

            print_forecast(plan, executor)
            return
        from pipeline.display.summary import print_results
        from pipeline.driver import drive

        finished = drive(plan, executor.run_phase, compute=executor.compute, logs_results=True)
    print_results(finished)


def _executor(address: str | None) -> "RayExecutor":
    if address in (None, "local"):
        from pipeline.tuning.executor import RayExecutor

        return RayExecutor()
    from pipeline.cluster.executor import ClusterExecutor

    return ClusterExecutor(address)
