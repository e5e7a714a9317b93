"""Plans a request, and carries it out under the terminal's progress display.

`spantune.search` runs this module as a process of its own.
"""

import json
import os
import signal
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from pipeline.cli.terminal import run_guarded, say, show_clock
from pipeline.execution.executor import ClusterExecutor, Executor, RayExecutor
from pipeline.plan.planning import make_plan
from pipeline.plan.request import SearchRequest, default_storage
from pipeline.store.cleanup import lock_cache_shared
from pipeline.store.runs import Home, Run
from trainables.datasets.options import ReadOptions


def run_request(request: SearchRequest) -> Run:
    """Runs, resumes or extends the search that was asked for, and returns its run."""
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
    """Prints the phases of a search with their estimated time and disk, and stores no run."""
    with executor_for(request) as executor, _holding_cache(request):
        with show_clock("Getting ready"):
            plan = executor.prepare(make_plan(request, executor.has_gpus))

        from pipeline.cli.forecast import print_forecast
        from pipeline.plan.advice import advice

        for remark in advice(plan):
            say(remark)
        print_forecast(plan, executor)


def _holding_cache(request: SearchRequest) -> ExitStack:
    """Keeps `remove` from deleting the cache while the search is being planned."""
    return lock_cache_shared(request.storage or default_storage() or Home(request.home).default_storage)


def executor_for(request: SearchRequest) -> Executor:
    """Chooses where the trials run: in this process, on a private Ray or on a cluster."""
    if request.defaults_only:
        return Executor()
    if request.address is None or request.address == "local":
        return RayExecutor()
    return ClusterExecutor(request.address)


def _serve_python(outcome_file: Path) -> None:
    """Runs the request that `spantune.search` sends as one line of input, and writes how it ended to the file."""
    fields = json.loads(sys.stdin.readline())
    request = SearchRequest(**fields | {"reading": ReadOptions.from_stored(fields["reading"])})
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    outcome: dict[str, str] = {}
    status, message = run_guarded(lambda: outcome.update(run=run_request(request).name))
    outcome_file.write_text(json.dumps({"status": status, "message": message, **outcome}))


def _end_with_the_caller() -> None:
    """Stops this process when its input ends, which happens however the caller ends."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    _serve_python(Path(sys.argv[1]))
