"""Runs phases on a cluster that is already there."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.errors import SearchFailed
from pipeline.execution.connection import connected
from pipeline.execution.executor import RayExecutor, Result
from pipeline.execution.own_stages import shared_copy
from pipeline.execution.workers import Node, Workers
from pipeline.notices import warn
from pipeline.plan.memory import trial_memory
from pipeline.plan.planning import Plan
from trainables.core.errors import InputError

if TYPE_CHECKING:  # These import Ray, which has to be configured first.
    from pipeline.execution.admission import Admission
    from pipeline.execution.capacity import Capacity
    from pipeline.execution.watchdog import Watchdog


class ClusterExecutor(RayExecutor):
    """Runs trials on a Ray cluster that is already running at an address."""

    _watchdog: "Watchdog"

    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address

    @cached_property
    def capacity(self) -> "Capacity":
        """The cluster's nodes at the start. The first use connects to the cluster."""
        self.enter_context(connected(self._address))
        from pipeline.execution.node_checks import find_capacity

        return find_capacity()

    def nodes(self) -> list[Node]:
        """Returns the nodes that the cluster has, and those that its autoscaler can add."""
        return self.capacity.possible

    def has_gpus(self) -> bool:
        """Tells whether any node of the cluster has or will have a GPU."""
        return any(node.gpus for node in self.nodes())

    def prepare(self, plan: Plan) -> Plan:
        """Checks the plan against the cluster and each node, and copies the user's own stages to the shared storage."""
        phases = plan.search.phases.values()
        wants_gpus = plan.run.record.definition.scale == "gpu" and any(p.gpus_per_trial is None for p in phases)
        if wants_gpus and not self.has_gpus():
            raise InputError(
                "the gpu scale needs a GPU, and no node of this cluster has or can get one. Add such a node, "
                "name those to come in SPANTUNE_SCALES_TO, or pass --scale cpu or --set gpus_per_trial=0."
            )
        self._check_requests(plan)
        from pipeline.execution.watchdog import Watchdog

        stages = shared_copy(plan.stage_folder, [phase.stage for phase in phases], plan.run.storage / "cache")
        self._plan = replace(plan, stage_folder=stages)
        self._watchdog = Watchdog(self.capacity, self._admit(plan.run.storage), plan.ends_at)
        self._scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="spantune-")))
        return self._plan

    def compute(self, work: Callable[[], Result]) -> Result:
        """Does the work on a worker like the last phase's, as the head may have no GPU.

        If `--hours` runs out while it waits for one, the work is done here.
        """
        from pipeline.execution.tasks import compute_on_a_worker
        from pipeline.execution.watchdog import OutOfTime

        try:
            return compute_on_a_worker(work, self._plan.stage_folder, self._worker, self._watchdog)
        except OutOfTime:
            return work()

    def compute_at_once(self, work: Callable[[], Result]) -> Result:
        """Does the work on a worker if one is free now, and otherwise here."""
        import ray

        free = ray.available_resources()
        is_free = free.get("CPU", 0) >= self._worker.cpus and free.get("GPU", 0) >= self._worker.gpus
        return self.compute(work) if is_free else work()

    @property
    def _worker(self) -> Workers:
        last = list(self._plan.search.phases.values())[-1]
        return Workers.sharing(self._watchdog.expected, last, trial_memory(self._plan, last))

    def _admit(self, storage: Path) -> "Admission":
        """Checks the nodes that are there.

        One that is unfit stops the search, as the user is still there to mend it.
        """
        from pipeline.execution.admission import Admission
        from pipeline.execution.node_checks import NodeCheck, check_nodes

        checked = check_nodes(self.capacity.live, storage)
        for warning in (text for each in checked.values() for text in each.texts("warning")):
            warn(warning)
        if problems := [text for each in checked.values() for text in each.texts("problem")]:
            raise SearchFailed("\n".join(problems))
        fit = {key: each.hardware for key, each in checked.items()}
        return self.enter_context(closing(Admission(fit, partial(NodeCheck, storage=storage))))
