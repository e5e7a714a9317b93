"""Plans a request, and carries it out under the terminal's progress display."""

from contextlib import ExitStack

from pipeline.cli.terminal import say, show_clock
from pipeline.execution.executor import Executor, RayExecutor
from pipeline.plan.planning import make_plan
from pipeline.plan.request import SearchRequest, default_storage
from pipeline.store.cache import holding_cache
from pipeline.store.runs import Home, Run


def run_request(request: SearchRequest) -> Run:
    with executor_for(request) as executor, _holding_cache(request) as hold:
        with show_clock("Getting ready"):
            plan = executor.prepare(make_plan(request, executor.has_gpus))

            from pipeline.cli.progress import show_progress
            from pipeline.execution.launch import carry_out

        with show_progress(plan) as progress:
            return carry_out(
                plan, executor.run_phase, executor.compute, progress.listen, logs_results=True, when_stored=hold.close
            )


def forecast_request(request: SearchRequest) -> None:
    with executor_for(request) as executor, _holding_cache(request):
        with show_clock("Getting ready"):
            plan = executor.prepare(make_plan(request, executor.has_gpus))

        from pipeline.cli.forecast import print_forecast
        from pipeline.plan.advice import advice

        for remark in advice(plan):
            say(remark)
        print_forecast(plan, executor)


def _holding_cache(request: SearchRequest) -> ExitStack:
    return holding_cache(request.storage or default_storage() or Home(request.home).default_storage)


def executor_for(request: SearchRequest) -> Executor:
    if request.defaults_only:
        return Executor()
    if request.address is None or request.address == "local":
        return RayExecutor()
    from pipeline.execution.cluster_executor import ClusterExecutor

    return ClusterExecutor(request.address)
