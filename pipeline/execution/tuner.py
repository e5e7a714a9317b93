"""Runs work on Ray's workers: a phase's trials through a fresh Tuner, and other work, such as scoring, as a task."""

import logging
import os
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar, cast

import ray
from ray import tune
from ray.exceptions import RayError, RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

import pipeline
from pipeline.engine.failures import WorkMonitor
from pipeline.engine.phase import PhaseRun
from pipeline.errors import SearchFailed
from pipeline.execution.nodes import NO_WORKER_STARTS, Admission, Watchdog
from pipeline.execution.ray_private import actor_of, node_of
from pipeline.execution.trainable import StageTrainable, run_pickled
from pipeline.execution.workers import Capacity, Workers, check_request, describe_workers
from pipeline.notices import notify
from pipeline.plan.machine import this_machine
from trainables.core.cache import note_repair
from trainables.core.errors import InputError, with_causes
from trainables.core.job import Job

TUNE_SETTINGS = {
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",  # Or an autoscaler would be asked for one worker at a time.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # Tune's own snapshots grow with every trial, and are never read.
}
MOST_FAILED_STARTS = 5
MOST_LOST_WORKERS = 3
SECONDS_BETWEEN_POLLS = 0.1

Result = TypeVar("Result")


class _Unpickled:
    """Pickles as nothing. Tune pickles its searcher, scheduler and callbacks for a restore that we never ask for."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class StudySearcher(_Unpickled, Searcher):
    """Tune's searcher. A trial of Tune's only asks for a worker, and gets the study's next trial once it has one.

    So trials start in their order and TPE sees the latest results, however long an autoscaler takes.
    """

    def __init__(self, phase: PhaseRun, workers: Workers, watchdog: Watchdog) -> None:
        super().__init__(metric="report", mode="max")  # Tune insists on a metric, though the study does the ranking.
        self._phase, self._workers, self._watchdog = phase, workers, watchdog
        self._asking: set[str] = set()
        """The trials of Tune's that have no job yet."""
        self._held: dict[str, str] = {}
        """Those of them that have a worker, with its node, which is being checked."""
        self._failed_starts = 0
        self.numbers: dict[str, int] = {}
        """The study's trial that each of Tune's is running."""

    def suggest(self, trial_id: str) -> Any:
        """Asks for another worker if the phase has a job for it, and tells Tune when the phase has ended."""
        open_trials = len(self._asking) + len(self.numbers)
        # Counted anew each time, so that a node which joins is put to work.
        workers = max(1, self._workers.count_on(self._watchdog.capacity.possible))
        self._phase.set_workers(workers)
        # No trial waits for the check of one node while another has a worker to spare.
        has_spare = open_trials - len(self._held) < self._workers.count_on(self._watchdog.capacity.sizes)
        excused = len(self._held) if has_spare else 0
        if open_trials - excused >= workers:
            return None
        if self._phase.waiting <= len(self._asking) - excused:
            return None if open_trials else self.FINISHED  # A running trial may yet lose its worker.
        self._asking.add(trial_id)
        # It is made anew each time, so that it avoids the nodes that are left out by then.
        return {"threads": self._workers.cpus, "request": self._watchdog.request(self._workers)}

    def start(self, trial: Trial) -> bool:
        """Gives a worker a job, once its node is found fit. Returns False if it is to get none."""
        if trial.trial_id not in self._asking:
            return False
        node = self._held[trial.trial_id] = self._held.get(trial.trial_id) or node_of(trial)
        if (is_fit := self._watchdog.is_fit(node)) is None:
            return bool(self._phase.waiting)
        if is_fit and (job := self.job_for(trial.trial_id)):
            self._watchdog.begin()
            actor_of(trial).take.remote(job)  # The job arrives before Tune's next step.
        return trial.trial_id in self.numbers

    def refuse(self, trial: Trial, why: str) -> None:
        """Takes back a job that its worker cannot run, which is no fault of the trial."""
        self._phase.take_back(self.numbers.pop(trial.trial_id), is_suspect=False)
        self._watchdog.leave_out(node_of(trial), why)

    def job_for(self, trial_id: str) -> Job | None:
        """Returns the job for a worker that has come, or None if the phase has ended meanwhile."""
        self._asking.remove(trial_id)
        self._held.pop(trial_id, None)
        self._failed_starts = 0
        if not self._phase.waiting:
            return None
        self.numbers[trial_id], job = self._phase.next_job()
        return job

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """Takes back the job of a lost worker, and gives up if workers keep failing to start."""
        number, never_started = self.numbers.pop(trial_id, None), trial_id in self._asking
        self._asking.discard(trial_id)
        self._held.pop(trial_id, None)
        if not error:  # An error is always a lost worker, as a stage's own errors come back as reports.
            return
        self._watchdog.look_at_nodes()
        is_suspect = not self._watchdog.has_just_lost_a_node
        if number is not None:
            self._phase.take_back(number, is_suspect)
        # On a node that is unfit, a worker may fail before the check has said so.
        self._failed_starts += never_started and is_suspect and not self._watchdog.admission.is_checking
        if self._failed_starts > MOST_FAILED_STARTS + len(self._asking):
            raise SearchFailed(NO_WORKER_STARTS)

    def save(self, checkpoint_path: str) -> None:
        """Writes the file that Tune expects, with nothing in it."""
        Path(checkpoint_path).touch()


class StudyScheduler(_Unpickled, FIFOScheduler):
    """Tune's scheduler. It passes reports to the phase, as the one that stops a trial never reaches a searcher."""

    def __init__(self, phase: PhaseRun, searcher: StudySearcher) -> None:
        super().__init__()
        self._phase, self._searcher = phase, searcher

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Chooses none, so that Tune starts trials in order. It would otherwise discard a worker that is starting."""

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        """Records a report, and tells Tune whether its trial keeps the worker."""
        number, report = self._searcher.numbers.get(trial.trial_id), result["report"]
        if number is None:
            return self.CONTINUE if self._searcher.start(trial) else self.STOP
        if why := result.get("unfit"):
            self._searcher.refuse(trial, why)
            return self.STOP
        self._phase.record(number, report)
        # Tune's trial ends at a pause too. A promoted trial gets a new one, and finds its own checkpoint.
        return self.CONTINUE if self._phase.has_worker(number) else self.STOP


class _Starter(_Unpickled, tune.Callback):
    """Hands jobs to new workers, and ends the workers of trials that hang."""

    def __init__(self, phase: PhaseRun, searcher: StudySearcher, watchdog: Watchdog, workers: Workers) -> None:
        self._phase, self._searcher, self._watchdog, self._workers = phase, searcher, watchdog, workers

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """Gives the trial's worker a job."""
        self._searcher.start(trial)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """Looks after the nodes and the trials that hang."""
        self._watchdog.watch(self._workers, is_waiting=not self._searcher.numbers)
        if hung := self._phase.end_hung_trials():
            for trial in trials:
                if self._searcher.numbers.get(trial.trial_id) in hung:
                    ray.kill(actor_of(trial))


def _private_watchdog() -> Watchdog:
    here = Capacity.present()
    return Watchdog(here, Admission(dict.fromkeys(here.live, this_machine())), is_private=True)


def tune_phase(phase: PhaseRun, scratch: Path, watchdog: Watchdog | None = None) -> None:
    """Runs a phase's trials on Ray, which has been started. Without a `watchdog`, that Ray is a private one."""
    watchdog = watchdog or _private_watchdog()
    workers = Workers.sharing(watchdog.expected, phase.settings, phase.trial_memory)
    phase.set_workers(workers.count_on(watchdog.capacity.possible))
    if not phase.waiting:
        return
    searcher = StudySearcher(phase, workers, watchdog)
    watchdog.begin()
    check_request(watchdog.expected, phase.study.info.name, phase.settings)
    hosts = [
        watchdog.admission.fit[key] for key, node in watchdog.capacity.live.items() if workers.count_on([node.size])
    ]
    notify(describe_workers(phase.study.info.name, phase.settings, workers, phase.workers or 1, hosts))
    os.environ.update(TUNE_SETTINGS)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"ray\.")
        tuner = tune.Tuner(
            tune.with_resources(StageTrainable, lambda config: config["request"]),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=StudyScheduler(phase, searcher),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=phase.study.info.study,
                storage_path=str(scratch / "tune"),
                verbose=0,
                callbacks=[_Starter(phase, searcher, watchdog, workers)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except Exception as error:  # Tune wraps what our searcher and scheduler raise.
            raise next((e for e in with_causes(error) if isinstance(e, SearchFailed | InputError)), error)  # noqa: B904


def compute_on_a_worker(
    work: Callable[[], Result],
    stage_folder: Path | None,
    workers: Workers,
    new_monitor: Callable[[], WorkMonitor],
    watchdog: Watchdog | None = None,
) -> Result:
    """Does the work on a worker of this size. It tries again if the worker is lost, and raises if the work hangs.

    The worker is reserved first, so that its node is known to be fit before the work goes there.
    """
    # Only the end of a process frees all its memory on a GPU. A worker on CPUs stays, with torch imported.
    task = ray.remote(max_calls=1 if workers.gpus else 0, max_retries=0)(run_pickled)
    watchdog, pickled, lost = watchdog or _private_watchdog(), _pickled_whole(work), 0
    watchdog.begin()
    while lost < MOST_LOST_WORKERS:
        group = watchdog.request(workers).to_placement_group()
        try:
            if node := _fit_node_of(group, workers, watchdog):
                there = PlacementGroupSchedulingStrategy(group)
                placed = task.options(scheduling_strategy=there, num_cpus=workers.cpus, num_gpus=workers.gpus)
                with closing(new_monitor()) as monitor:
                    awaited = placed.remote(pickled, stage_folder, monitor.folder)
                    while node in watchdog.admission.fit and not _is_ready(awaited):
                        watchdog.watch(workers, is_waiting=False)
                        if cause := monitor.why_hung():
                            raise SearchFailed(cause)
                if _is_ready(awaited):
                    return cast(Result, _result_of(awaited))
        except RayTaskError:
            raise
        except RayError:
            lost += 1
        finally:
            remove_placement_group(group)  # This ends a worker that is still at work.
    raise SearchFailed(
        "scoring lost its worker three times, most often from a lack of memory. The same command goes on."
    )


def _pickled_whole(work: Callable[[], Any]) -> bytes:
    """Pickles work with the code that it needs of this package, as a user's pipeline.py would hide that on a worker."""
    ray.cloudpickle.register_pickle_by_value(pipeline)
    try:
        return ray.cloudpickle.dumps(work)
    finally:
        ray.cloudpickle.unregister_pickle_by_value(pipeline)


def _fit_node_of(group: PlacementGroup, workers: Workers, watchdog: Watchdog) -> str | None:
    """Waits for the reservation's node and for its check. Returns the node's id, or None if the node is left out."""
    while True:
        time.sleep(SECONDS_BETWEEN_POLLS)
        node = placement_group_table(group)["bundles_to_node_id"].get(0)
        if node and (is_fit := watchdog.is_fit(node)) is not None:
            return node if is_fit else None
        watchdog.watch(workers, is_waiting=True)


def _result_of(awaited: Any) -> Any:
    """Returns the result of `run_pickled`, and shows its notes. An error that is for the user loses Ray's traceback."""
    try:
        result, repairs = ray.get(awaited)
    except RayTaskError as error:
        if isinstance(error.cause, InputError | OSError):
            raise error.cause from None
        raise
    for note in repairs:
        note_repair(note)
    return result


def _is_ready(awaited: Any) -> bool:
    return bool(ray.wait([awaited], timeout=1)[0])
