"""The three places where a phase's trials can run: this process, a private Ray and a cluster."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pipeline.errors import OutOfTime, SearchFailed
from pipeline.execution.connection import connected, shared_copy
from pipeline.execution.embedded_ray import embedded_ray
from pipeline.execution.in_process import Hung, interrupted_for
from pipeline.execution.workers import Capacity, Node, Workers, check_request, describe_workers
from pipeline.notices import notify, warn
from pipeline.plan.machine import (
    Sharing,
    check_can_search,
    count_gpus,
    leave_out_failing_gpus,
    memory_for_trials,
    this_machine,
    trial_memory,
)
from pipeline.plan.planning import Plan
from search_spaces.schema import Phase
from trainables.core.errors import InputError
from trainables.core.hardware import granted_cores
from trainables.core.heartbeat import beating

if TYPE_CHECKING:  # These import Optuna and Ray, which an input error is spared.
    from pipeline.engine.failures import WorkMonitor
    from pipeline.engine.phase import PhaseRun
    from pipeline.execution.nodes import Watchdog

NO_GPUS = {"CUDA_VISIBLE_DEVICES": "", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
"""The environment that hides the GPUs. The second makes torch heed the first, even if it has looked for GPUs before."""

Result = TypeVar("Result")


def run_in_process(phase: "PhaseRun") -> None:
    """Runs all the trials that a phase hands out."""
    phase.set_workers(1)
    device = next((gpu.name for gpu in this_machine().working_gpus), "CPU")
    while phase.waiting:
        number, job = phase.next_job()
        reports = job.run()
        while phase.has_worker(number):
            try:
                with beating(job.trial.folder), interrupted_for(partial(phase.why_hung, number)):
                    report = next(reports)
            except Hung as cause:
                phase.end_hung(number, str(cause))
            else:
                phase.record(number, report.computed_on(device))
        reports.close()


class Executor(ExitStack):
    """Runs trials in this process, one after another. Its subclasses run them on Ray, which ends when they are left."""

    _plan: Plan

    def __init__(self) -> None:
        super().__init__()
        check_can_search()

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
        self._plan = plan
        return plan

    def run_phase(self, phase: "PhaseRun") -> None:
        """Runs a phase's trials until none is left."""
        whole = Workers(1, granted_cores(), min(1, count_gpus()))
        notify(describe_workers(phase.study.info.name, phase.settings, whole, 1, [this_machine()]))
        run_in_process(phase)

    def compute(self, work: Callable[[], Result]) -> Result:
        """Does work outside the trials, such as scoring the winner on test. Raises if the work hangs."""
        return self._compute_here(work)

    def compute_at_once(self, work: Callable[[], Result]) -> Result:
        """Does work as `compute` does, but without waiting for a machine or renting one."""
        return self.compute(work)

    def _compute_here(self, work: Callable[[], Result]) -> Result:
        with closing(self._monitor()) as monitor:
            try:
                # An idle private Ray would pass for work that computes.
                with beating(monitor.folder, only_new_children=True), interrupted_for(monitor.why_hung):
                    return work()
            except Hung as cause:
                raise SearchFailed(str(cause)) from None

    def _monitor(self) -> "WorkMonitor":
        from pipeline.engine.failures import WorkMonitor

        return WorkMonitor(self._plan)


class RayExecutor(Executor):
    """Runs several trials at once, on a private Ray that starts only when it is first needed.

    The driver sees no GPU, as CUDA would keep memory on it until the driver exits.
    """

    _scratch: Path | None = None
    _watchdog: "Watchdog | None" = None

    def __init__(self) -> None:
        super().__init__()
        self._hiding_gpus = self.enter_context(ExitStack())

    def prepare(self, plan: Plan) -> Plan:
        """Returns the plan, or raises if a trial asks for more than this machine has."""
        self._check_requests(super().prepare(plan))
        self._hide_gpus()
        return replace(plan, sharing=self._sharing)

    def run_phase(self, phase: "PhaseRun") -> None:
        """Runs a phase's trials through Ray Tune."""
        scratch = self._start_ray()
        from pipeline.execution.tuner import tune_phase  # This imports Ray, which had to be configured first.

        tune_phase(phase, scratch, self._watchdog)

    def compute(self, work: Callable[[], Result]) -> Result:
        """Does the work on a worker with a GPU if trials use any, and otherwise here, which spares a worker's start."""
        if not any(Workers.sharing(self.nodes(), phase).gpus for phase in self._plan.search.phases.values()):
            return self._compute_here(work)
        return self._compute_on(Workers(1, granted_cores(), 1), work)

    def _compute_on(self, worker: Workers, work: Callable[[], Result]) -> Result:
        self._start_ray()
        from pipeline.execution.tuner import compute_on_a_worker

        return compute_on_a_worker(work, self._plan.stage_folder, worker, self._monitor, self._watchdog)

    def _start_ray(self) -> Path:
        """Starts the private Ray, unless there is a Ray already. Returns the scratch folder."""
        if self._scratch is None:
            self._hiding_gpus.close()  # Ray's processes inherit the driver's environment.
            self._scratch = self.enter_context(embedded_ray(count_gpus()))
            self._hide_gpus()
        return self._scratch

    def _hide_gpus(self) -> None:
        for name, value in NO_GPUS.items():
            if name in os.environ:
                self._hiding_gpus.callback(os.environ.update, {name: os.environ[name]})
            else:
                self._hiding_gpus.callback(os.environ.pop, name)
            os.environ[name] = value

    def _sharing(self, phase: Phase, trial_bytes: float) -> Sharing:
        workers = Workers.sharing(self.nodes(), phase, trial_bytes)
        return Sharing(max(1, workers.count_on(self.nodes())), workers.cpus)

    def _check_requests(self, plan: Plan) -> None:
        for name, phase in plan.search.phases.items():
            check_request(self.nodes(), name, phase)


class ClusterExecutor(RayExecutor):
    """Runs trials on a Ray cluster that is already running at an address."""

    _watchdog: "Watchdog"

    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address

    @cached_property
    def capacity(self) -> Capacity:
        """The cluster's nodes at the start. The first use connects to the cluster."""
        self.enter_context(connected(self._address))
        from pipeline.execution.nodes import find_capacity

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
        self._hide_gpus()
        stages = shared_copy(plan.stage_folder, [phase.stage for phase in phases], plan.run.storage / "cache")
        self._plan = replace(plan, stage_folder=stages, sharing=self._sharing)
        self._watchdog = self._watch_nodes(plan.run.storage, plan.ends_at)
        self._scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="spantune-")))
        return self._plan

    def compute(self, work: Callable[[], Result]) -> Result:
        """Does the work on a worker like the last phase's, as the head may have no GPU.

        If `--hours` runs out while it waits for one, the work is done here, on the CPU.
        """
        try:
            return self._compute_on(self._worker, work)
        except OutOfTime:
            return self._compute_here(work)

    def compute_at_once(self, work: Callable[[], Result]) -> Result:
        """Does the work on a worker if one is free now, and otherwise here."""
        import ray

        free = ray.available_resources()
        is_free = free.get("CPU", 0) >= self._worker.cpus and free.get("GPU", 0) >= self._worker.gpus
        return self.compute(work) if is_free else self._compute_here(work)

    @property
    def _worker(self) -> Workers:
        last = list(self._plan.search.phases.values())[-1]
        return Workers.sharing(self._watchdog.expected, last, trial_memory(self._plan, last))

    def _watch_nodes(self, storage: Path, ends_at: float | None) -> "Watchdog":
        """Checks the nodes that are there, and returns the watchdog that checks those which join later.

        An unfit node at the start stops the search, as the user is still there to mend it.
        """
        from pipeline.execution.nodes import Admission, NodeCheck, Watchdog, check_nodes

        checked = check_nodes(self.capacity.live, storage)
        for warning in (text for each in checked.values() for text in each.texts("warning")):
            warn(warning)
        if problems := [text for each in checked.values() for text in each.texts("problem")]:
            raise SearchFailed("\n".join(problems))
        fit = {key: each.hardware for key, each in checked.items()}
        admission = Admission(fit, partial(NodeCheck, storage=storage))
        return Watchdog(self.capacity, self.enter_context(closing(admission)), ends_at)
