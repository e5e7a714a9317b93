"""Joins a phase to Ray Tune. Every start is a fresh Tuner, and nothing is read back from it."""

import logging
import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from pipeline.phase_run import PhaseRun
from pipeline.tuning.pruning import Pruner
from trainables.reports import Report
from trainables.tune import StageTrainable

WORKER_RESTARTS = 2
"""Only a lost worker is retried: a stage's own errors come back as reports."""


@dataclass(frozen=True)
class Workers:
    count: int
    cpus: int
    gpus: float

    @classmethod
    def sharing(cls, cpus: int, gpus: int, trials: int, trials_per_gpu: int = 1) -> "Workers":
        """Without GPUs, half the trials at most run at once, so that TPE has results to go by."""
        count = max(1, min(cpus, trials, gpus * trials_per_gpu or (trials + 1) // 2))
        # Few trials spread over the GPUs before any share one.
        return cls(count, cpus=max(1, cpus // count), gpus=1 / math.ceil(count / gpus) if gpus else 0)


class _Unpickled:
    """Tune pickles its searcher and scheduler for a restore that we never ask for."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class StudySearcher(_Unpickled, Searcher):
    def __init__(self, phase: PhaseRun, threads: int) -> None:
        super().__init__(metric="report", mode="max")  # Tune insists on a metric; the study does the ranking
        self._phase, self._threads = phase, threads
        self._numbers: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        if not self._phase.waiting:  # out of time
            return self.FINISHED
        number, job = self._phase.next_job()
        self._numbers[trial_id] = number
        return {"number": number, "job": job, "threads": self._threads}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        number = self._numbers.pop(trial_id)
        if error:
            cause = f"its worker died {WORKER_RESTARTS + 1} times, most often from a lack of memory"
            self._phase.record(number, Report("failed", self._phase.study.trials[number].examples, error=cause))

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class StudyScheduler(_Unpickled, FIFOScheduler):
    """Records results here, because the one that stops a trial never reaches the searcher."""

    def __init__(self, phase: PhaseRun) -> None:
        super().__init__()
        self._phase = phase
        self._pruner = Pruner(phase.rungs, phase.phase.reduction, phase.examples)
        for number in self._pruner.replay(phase.study.trials.values()):
            trial = phase.study.trials[number]
            if trial.state == "running" and trial.entries[-1].report.kind == "rung":  # killed before it was told
                phase.finish(number)

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune then starts trials in order. Given one whose worker is still starting, it would discard that worker."""

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        number, report = trial.config["number"], result["report"]
        is_new = self._phase.record(number, report)
        is_running = self._phase.study.trials[number].state == "running"
        if is_new and is_running and report.kind == "rung" and self._pruner.should_prune(number, report):
            self._phase.finish(number)
        return self.CONTINUE if self._phase.study.trials[number].state == "running" else self.STOP


def tune_phase(phase: PhaseRun, scratch: Path) -> None:
    scheduler = StudyScheduler(phase)
    if not phase.waiting:
        return
    resources = ray.cluster_resources()
    cpus, gpus = int(resources["CPU"]), int(resources.get("GPU", 0))
    workers = Workers.sharing(cpus, gpus, phase.phase.trials, phase.phase.trials_per_gpu)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"ray\.")
        tune.Tuner(
            tune.with_resources(StageTrainable, {"cpu": workers.cpus, "gpu": workers.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=StudySearcher(phase, workers.cpus),
                scheduler=scheduler,
                num_samples=phase.waiting,
                max_concurrent_trials=workers.count,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=phase.study.info.study,
                storage_path=str(scratch / "tune"),
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=WORKER_RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
