"""Runs phases on this machine: in this process, or on a private Ray."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pipeline.execution.embedded_ray import embedded_ray
from pipeline.execution.in_process import run_in_process
from pipeline.execution.workers import Node, Workers, check_request, describe_workers
from pipeline.notices import notify
from pipeline.plan.machine import check_linux, count_gpus, leave_out_failing_gpus, this_machine
from pipeline.plan.memory import memory_for_trials
from pipeline.plan.planning import Plan
from trainables.core.cores import granted_cores

if TYPE_CHECKING:  # These import Optuna and Ray, which an input error is spared.
    from pipeline.engine.phase import PhaseRun
    from pipeline.execution.watchdog import Watchdog

Result = TypeVar("Result")


class Executor(ExitStack):
    """Runs trials in this process, one after another. Its subclasses run them on Ray, which ends when they are left."""

    def __init__(self) -> None:
        super().__init__()
        check_linux()

    def nodes(self) -> list[Node]:
        """Returns all the nodes that the search can count on, now or later."""
        return [Node(granted_cores(), count_gpus(), memory_for_trials())]

    def has_gpus(self) -> bool:
        """Tells whether there is a GPU. Failing ones count, so that `prepare` says what is wrong with them."""
        return bool(this_machine().gpus)

    def prepare(self, plan: Plan) -> Plan:
        """Returns the plan as it will run here, or raises if it cannot."""
        leave_out_failing_gpus(plan.search, plan.run.record.definition.scale)
        if granted_cores() < (os.cpu_count() or 1):  # torch would start a thread for each of the host's cores.
            os.environ.setdefault("OMP_NUM_THREADS", str(granted_cores()))
        return plan

    def run_phase(self, phase: "PhaseRun") -> None:
        """Runs a phase's trials until none is left."""
        whole = Workers(1, granted_cores(), min(1, count_gpus()))
        notify(describe_workers(phase.study.info.name, phase.settings, whole, 1, [this_machine()]))
        run_in_process(phase)

    def compute(self, work: Callable[[], Result]) -> Result:
        """Does work outside the trials, such as scoring the winner on test, and returns its result."""
        return work()

    def compute_at_once(self, work: Callable[[], Result]) -> Result:
        """Does work as `compute` does, but without waiting for a machine or renting one."""
        return work()


class RayExecutor(Executor):
    """Runs several trials at once, on a private Ray that starts only when the first trial needs it."""

    _scratch: Path | None = None
    _watchdog: "Watchdog | None" = None

    def prepare(self, plan: Plan) -> Plan:
        """Returns the plan, or raises if a trial asks for more than this machine has."""
        self._check_requests(super().prepare(plan))
        return plan

    def run_phase(self, phase: "PhaseRun") -> None:
        """Runs a phase's trials through Ray Tune."""
        if self._scratch is None:
            self._scratch = self.enter_context(embedded_ray(count_gpus()))
        from pipeline.execution.tuner import tune_phase  # This imports Ray, which had to be configured first.

        tune_phase(phase, self._scratch, self._watchdog)

    def _check_requests(self, plan: Plan) -> None:
        for name, phase in plan.search.phases.items():
            check_request(self.nodes(), name, phase)
