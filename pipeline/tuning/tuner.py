"""Joins a phase to Ray Tune. Every start is a fresh Tuner, and nothing is read back from it."""

import logging
import os
import warnings
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from pipeline.cluster.capacity import Capacity
from pipeline.cluster.watchdog import Watchdog
from pipeline.errors import SearchFailed
from pipeline.phase_run import PhaseRun
from pipeline.tuning.pruning import Pruner
from pipeline.tuning.workers import Workers, check_request
from trainables.errors import InputError
from trainables.shortages import with_causes
from trainables.tune import StageTrainable

TUNE_SETTINGS = {
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",  # or an autoscaler would be asked for one worker at a time
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # Tune's own snapshots grow with every trial, and are never read
}


class _Unpickled:
    """Tune pickles its searcher, scheduler and callbacks for a restore that we never ask for."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class StudySearcher(_Unpickled, Searcher):
    def __init__(self, phase: PhaseRun, workers: Workers, watchdog: Watchdog) -> None:
        super().__init__(metric="report", mode="max")  # Tune insists on a metric; the study does the ranking
        self._phase, self._workers, self._watchdog = phase, workers, watchdog
        self._numbers: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        # Counted anew each time, so that a node which joins is put to work.
        if len(self._numbers) >= max(1, self._workers.count_on(self._watchdog.capacity.possible)):
            return None
        if not self._phase.waiting:
            return None if self._numbers else self.FINISHED  # a running trial may yet lose its worker
        number, job = self._phase.next_job()
        self._numbers[trial_id] = number
        return {"number": number, "job": job, "threads": self._workers.cpus}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        number = self._numbers.pop(trial_id)
        if error:  # only a lost worker: a stage's own errors come back as reports
            self._watchdog.look_at_nodes()
            self._phase.take_back(number, is_suspect=not self._watchdog.has_just_lost_a_node)

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class StudyScheduler(_Unpickled, FIFOScheduler):
    """Records results here, because the one that stops a trial never reaches the searcher."""

    def __init__(self, phase: PhaseRun, watchdog: Watchdog | None = None) -> None:
        super().__init__()
        self._phase, self._watchdog = phase, watchdog
        self._pruner = Pruner(phase.rungs, phase.phase.reduction, phase.examples)
        for number in self._pruner.replay(phase.study.trials.values()):
            trial = phase.study.trials[number]
            if trial.state == "running" and trial.entries[-1].report.kind == "rung":  # killed before it was told
                phase.finish(number)

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune then starts trials in order. Given one whose worker is still starting, it would discard that worker."""

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        number, report = trial.config["number"], result["report"]
        if report.kind == "failed" and self._watchdog:
            self._watchdog.look_at_nodes()  # the fault may be that of a node which has just joined
        is_new = self._phase.record(number, report)
        is_running = self._phase.study.trials[number].state == "running"
        if is_new and is_running and report.kind == "rung" and self._pruner.should_prune(number, report):
            self._phase.finish(number)
        return self.CONTINUE if self._phase.study.trials[number].state == "running" else self.STOP


class _Watching(_Unpickled, tune.Callback):
    def __init__(self, watchdog: Watchdog, workers: Workers) -> None:
        self._watchdog, self._workers = watchdog, workers
        self._running: set[str] = set()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._running.add(trial.trial_id)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._running.discard(trial.trial_id)

    on_trial_error = on_trial_complete

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._watchdog.watch(self._workers, is_waiting=not self._running)


def tune_phase(phase: PhaseRun, scratch: Path, watchdog: Watchdog | None = None) -> None:
    watchdog = watchdog or Watchdog(Capacity.present())
    scheduler = StudyScheduler(phase, watchdog)
    if not phase.waiting:
        return
    watchdog.begin()
    check_request(watchdog.expected, phase.study.info.name, phase.phase)
    workers = Workers.sharing(watchdog.expected, phase.phase)
    os.environ.update(TUNE_SETTINGS)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"ray\.")
        tuner = tune.Tuner(
            tune.with_resources(StageTrainable, {"cpu": workers.cpus, "gpu": workers.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=StudySearcher(phase, workers, watchdog),
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=phase.study.info.study,
                storage_path=str(scratch / "tune"),
                verbose=0,
                callbacks=[_Watching(watchdog, workers)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except Exception as error:  # Tune wraps what our searcher and scheduler raise
            raise next((e for e in with_causes(error) if isinstance(e, SearchFailed | InputError)), error)  # noqa: B904
