"""Runs phases on a cluster that is already there."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.errors import SearchFailed
from pipeline.execution.connection import connected
from pipeline.execution.executor import RayExecutor, Result
from pipeline.execution.own_stages import shared_copy
from pipeline.execution.workers import Node, Workers
from pipeline.notices import notify
from pipeline.plan.planning import Plan
from trainables.core.errors import InputError

if TYPE_CHECKING:  # these import Ray, which has to be configured first
    from pipeline.engine.phase import PhaseRun
    from pipeline.execution.capacity import Capacity, LiveNode
    from pipeline.execution.node_checks import Level


class ClusterExecutor(RayExecutor):
    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address

    @cached_property
    def capacity(self) -> "Capacity":
        self.enter_context(connected(self._address))
        from pipeline.execution.node_checks import find_capacity

        return find_capacity()

    def nodes(self) -> list[Node]:
        return self.capacity.possible

    def prepare(self, plan: Plan) -> Plan:
        phases = plan.search.phases.values()
        wants_gpus = plan.run.record.definition.scale == "gpu" and any(p.gpus_per_trial is None for p in phases)
        if wants_gpus and not self.has_gpus():
            raise InputError(
                "the gpu scale needs a GPU, and no node of this cluster has or can get one. Add such a node, "
                "name those to come in SPANTUNE_SCALES_TO, or pass --scale cpu or --set gpus_per_trial=0."
            )
        super().prepare(plan)
        from pipeline.execution.watchdog import Watchdog

        stages = shared_copy(plan.stage_folder, [phase.stage for phase in phases], plan.run.storage / "cache")
        self._plan = replace(plan, stage_folder=stages)
        self._admit(self.capacity.live, silence="problem")
        self._watchdog = Watchdog(self.capacity, self._admit, plan.ends_at)
        self._scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="spantune-")))
        return self._plan

    def run_phase(self, phase: "PhaseRun") -> None:
        from pipeline.execution.tuner import tune_phase

        assert self._scratch is not None
        tune_phase(phase, self._scratch, self._watchdog)

    def compute(self, work: Callable[[], Result]) -> Result:
        """On a worker like the last phase's, as the head may have no GPU."""
        import ray

        from pipeline.execution.watchdog import OutOfTime
        from trainables.tune import run_pickled

        workers = self._worker
        task = ray.remote(run_pickled).options(num_cpus=workers.cpus, num_gpus=workers.gpus)
        awaited = task.remote(ray.cloudpickle.dumps(work), self._plan.stage_folder)
        self._watchdog.begin()
        try:
            while not ray.wait([awaited], timeout=1)[0]:
                self._watchdog.watch(workers, is_waiting=not workers.count_on(self._watchdog.capacity.sizes))
        except OutOfTime:
            ray.cancel(awaited)
            return work()
        return ray.get(awaited)

    def compute_at_once(self, work: Callable[[], Result]) -> Result:
        import ray

        free = ray.available_resources()
        is_free = free.get("CPU", 0) >= self._worker.cpus and free.get("GPU", 0) >= self._worker.gpus
        return self.compute(work) if is_free else work()

    @property
    def _worker(self) -> Workers:
        return Workers.sharing(self._watchdog.expected, list(self._plan.search.phases.values())[-1])

    def _admit(self, nodes: Mapping[str, "LiveNode"], silence: "Level" = "warning") -> None:
        """A node that is slow to answer as it joins must not end a search that has run for days."""
        from pipeline.execution.node_checks import check_nodes

        findings = check_nodes(nodes, self._plan.run.storage, silence)
        for finding in findings:
            if finding.level == "warning":
                notify(f"warning: {finding.text}")
        if problems := [finding.text for finding in findings if finding.level == "problem"]:
            raise SearchFailed("\n".join(problems))
