"""Runs phases on this machine: in this process, or on a private Ray."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pipeline.execution.embedded_ray import embedded_ray
from pipeline.execution.workers import Node, check_request
from pipeline.plan.machine import count_gpus
from pipeline.plan.planning import Plan

if TYPE_CHECKING:  # it imports Optuna, which an input error is spared
    from pipeline.engine.phase import PhaseRun

Result = TypeVar("Result")


class Executor(ExitStack):
    """Runs trials in this process, one after another."""

    def nodes(self) -> list[Node]:
        """All that the search can count on, now or later."""
        return [Node(len(os.sched_getaffinity(0)), count_gpus())]

    def has_gpus(self) -> bool:
        return any(node.gpus for node in self.nodes())

    def prepare(self, plan: Plan) -> Plan:
        """Raises if the plan cannot run here."""
        return plan

    def run_phase(self, phase: "PhaseRun") -> None:
        run_in_process(phase)

    def compute(self, work: Callable[[], Result]) -> Result:
        """Work outside the trials, such as scoring the winner on test."""
        return work()

    def compute_at_once(self, work: Callable[[], Result]) -> Result:
        """The same, but without waiting for a machine or renting one."""
        return work()


class RayExecutor(Executor):
    """Ray starts only when the first trial needs it."""

    _scratch: Path | None = None

    def prepare(self, plan: Plan) -> Plan:
        for name, phase in plan.search.phases.items():
            check_request(self.nodes(), name, phase)
        return plan

    def run_phase(self, phase: "PhaseRun") -> None:
        if self._scratch is None:
            self._scratch = self.enter_context(embedded_ray(count_gpus()))
        from pipeline.execution.tuner import tune_phase  # imports Ray, which had to be configured first

        tune_phase(phase, self._scratch)


def run_in_process(phase: "PhaseRun") -> None:
    """One trial after another. Trials pause and are promoted, but the stopping rule is not applied."""
    phase.set_workers(1)
    while phase.waiting:
        number, job = phase.next_job()
        for report in job.run():
            phase.record(number, report)
            if not phase.has_worker(number):
                break
