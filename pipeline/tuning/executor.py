"""Runs phases on a private Ray on this machine, which starts only when the first trial needs it."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pipeline.planning import Plan, count_gpus
from pipeline.tuning.embedded_ray import embedded_ray
from pipeline.tuning.workers import Node, check_request

if TYPE_CHECKING:  # it imports Optuna, which an input error is spared
    from pipeline.phase_run import PhaseRun

Result = TypeVar("Result")


class RayExecutor(ExitStack):
    _scratch: Path | None = None

    def nodes(self) -> list[Node]:
        """All that the search can count on, now or later."""
        return [Node(len(os.sched_getaffinity(0)), count_gpus())]

    def has_gpus(self) -> bool:
        return any(node.gpus for node in self.nodes())

    def prepare(self, plan: Plan) -> Plan:
        """Raises if the plan cannot run here."""
        for name, phase in plan.search.phases.items():
            check_request(self.nodes(), name, phase)
        return plan

    def run_phase(self, phase: "PhaseRun") -> None:
        if self._scratch is None:
            self._scratch = self.enter_context(embedded_ray(count_gpus()))
        from pipeline.tuning.tuner import tune_phase  # imports Ray, which had to be configured first

        tune_phase(phase, self._scratch)

    def compute(self, work: Callable[[], Result]) -> Result:
        """Work outside the trials, such as scoring the winner on test."""
        return work()

    def compute_at_once(self, work: Callable[[], Result]) -> Result:
        """The same, but without waiting for a machine or renting one."""
        return work()
