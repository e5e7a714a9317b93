"""The three places where a phase's trials can run: this process, a private Ray and a cluster."""

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, TypeVar

from pipeline.errors import OutOfTime, SearchFailed
from pipeline.execution.connection import connected, shared_copy
from pipeline.execution.embedded_ray import embedded_ray
from pipeline.execution.workers import Capacity, Node, Workers, check_request, describe_workers
from pipeline.notices import notify, warn
from pipeline.plan.machine import (
    Sharing,
    check_linux,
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
from trainables.core.heartbeat import beating, repeating

if TYPE_CHECKING:  # These import Optuna and Ray, which an input error is spared.
    from pipeline.engine.phase import PhaseRun
    from pipeline.execution.nodes import Watchdog

SECONDS_BETWEEN_LOOKS = 1

Result = TypeVar("Result")


class _Hung(BaseException):
    """Breaks into a stage that hangs. It is no Exception, so that no stage can swallow it."""


def run_in_process(phase: "PhaseRun") -> None:
    """Runs all the trials that a phase hands out."""
    phase.set_workers(1)
    device = next((gpu.name for gpu in this_machine().working_gpus), "CPU")
    while phase.waiting:
        number, job = phase.next_job()
        reports = job.run()
        while phase.has_worker(number):
            try:
                with beating(job.trial.folder), _interrupted_for(partial(phase.why_hung, number)):
                    report = next(reports)
            except _Hung as cause:
                phase.end_hung(number, str(cause))
            else:
                phase.record(number, report.computed_on(device))
        reports.close()


@contextmanager
def _interrupted_for(why_hung: Callable[[], str | None]) -> Iterator[None]:
    """Ends a stage that hangs by a signal, as there is no worker to end. Only the main thread can take one."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    done, causes, stage = threading.Event(), list[str](), threading.get_ident()

    def watch() -> None:
        if cause := why_hung():
            causes.append(cause)
            signal.pthread_kill(stage, signal.SIGURG)  # This signal is ignored if it comes too late.

    def interrupt(_number: int, _frame: FrameType | None) -> None:
        if causes and not done.is_set():
            raise _Hung(causes[-1])

    before = signal.signal(signal.SIGURG, interrupt)
    try:
        with repeating(watch, SECONDS_BETWEEN_LOOKS, done):
            yield
    finally:
        signal.signal(signal.SIGURG, before)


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
        return replace(plan, sharing=self._sharing)

    def run_phase(self, phase: "PhaseRun") -> None:
        """Runs a phase's trials through Ray Tune."""
        if self._scratch is None:
            self._scratch = self.enter_context(embedded_ray(count_gpus()))
        from pipeline.execution.tuner import tune_phase  # This imports Ray, which had to be configured first.

        tune_phase(phase, self._scratch, self._watchdog)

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
        stages = shared_copy(plan.stage_folder, [phase.stage for phase in phases], plan.run.storage / "cache")
        self._plan = replace(plan, stage_folder=stages, sharing=self._sharing)
        self._watchdog = self._watch_nodes(plan.run.storage, plan.ends_at)
        self._scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="spantune-")))
        return self._plan

    def compute(self, work: Callable[[], Result]) -> Result:
        """Does the work on a worker like the last phase's, as the head may have no GPU.

        If `--hours` runs out while it waits for one, the work is done here.
        """
        from pipeline.execution.tuner import compute_on_a_worker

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
