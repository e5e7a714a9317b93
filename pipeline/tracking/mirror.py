"""Copies the study to MLflow from a thread of the driver, so that tracking never holds up scheduling."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from pipeline.errors import SearchFailed
from pipeline.notices import warn
from pipeline.store.runs import Run, RunInUse
from pipeline.store.study import PhaseStudy, open_studies, read_phases
from pipeline.store.tracker import Tracker
from pipeline.store.trials import TrialRecord
from pipeline.store.winner import studies_outside_phases
from pipeline.tracking.connecting import explain
from pipeline.tracking.experiment import Experiment
from trainables.core.errors import InputError

SECONDS_BETWEEN_WRITES, MOST_SECONDS_BETWEEN_TRIES = 2.0, 30.0
PATIENCE, LEAST_PATIENCE = 60.0, 15.0
"""How many seconds the end of a search waits for MLflow, and how many if it is interrupted or out of time."""


class Mirror:
    """A context manager whose thread writes the submitted trials to MLflow, and tries again after any failure."""

    def __init__(self, run: Run, tracker: Tracker | None = None, ends_at: float | None = None) -> None:
        self._run, self._tracker, self._ends_at = run, Tracker.of(run, tracker), ends_at or math.inf
        self._experiment: Experiment | None = None
        self._pending: dict[str, tuple[PhaseStudy, TrialRecord]] = {}
        self._linked: dict[str, str] = {}
        self._failure: str | None = None
        self._has_warned = self._is_abandoned = self._has_results = False
        self._lock = threading.Lock()
        self._closing, self._ended = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="mlflow-mirror", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._closing.set()
        patience = 0 if error_type else min(PATIENCE, self._ends_at - time.time())
        try:
            self._ended.wait(max(LEAST_PATIENCE, patience))  # An interrupted `join` would mark the thread as ended.
        except KeyboardInterrupt:
            # If Python exits while the thread is inside a library, as when it draws the report, the process aborts.
            self._ended.wait(0 if error_type else LEAST_PATIENCE)
            raise
        finally:
            self._is_abandoned = not self._ended.is_set()
        if failure := self._failure or (self._is_abandoned and f"{self._tracker} is slow."):
            warn(f"MLflow is behind. {failure} No result is lost: `spantune ui` catches it up.")
        elif self._experiment and (error := self._experiment.artifact_error):
            warn(f"MLflow has every score, but not every config.json. {explain(self._tracker, error)}")

    def submit(self, study: PhaseStudy, trial: TrialRecord) -> None:
        """Queues a trial. A record holds all of its trial's reports, so it replaces one that is still waiting."""
        with self._lock:
            self._pending[trial.key] = (study, trial)

    def submit_all(self, study: PhaseStudy) -> None:
        """Queues every trial of a study."""
        for trial in study.trials.values():
            self.submit(study, trial)

    def submit_results(self) -> None:
        """Asks for the verdict, the report and the winner's model to be written in the last round."""
        self._has_results = True

    def write_pending(self, is_last_round: bool) -> Experiment:
        """Writes the queued trials, and returns their experiment. A trial stays queued until it has been written."""
        experiment = self._experiment = self._experiment or Experiment(self._run, self._tracker)
        with self._lock:
            updates = list(self._pending.values())
        for update in updates:
            if self._is_abandoned:
                return experiment
            study, trial = update
            run_id = experiment.write(trial)
            if run_id != self._linked.get(trial.key, trial.mlflow_run_id):
                study.link_to_mlflow(trial.number, run_id)
                self._linked[trial.key] = run_id
            with self._lock:
                if self._pending[trial.key] is update:  # The trial may have been submitted again meanwhile.
                    del self._pending[trial.key]
        experiment.mark_current()
        if is_last_round:
            experiment.mark_interrupted()
            if self._has_results:
                experiment.write_results()
        return experiment

    def _work(self) -> None:
        pause = SECONDS_BETWEEN_WRITES
        while not self._is_abandoned:
            is_last_round = self._closing.is_set()
            try:
                self.write_pending(is_last_round)
                self._failure, pause = None, SECONDS_BETWEEN_WRITES
            except Exception as error:  # Whatever is wrong with the tracker, the search goes on.
                self._failure, self._experiment = explain(self._tracker, error), None
                pause = min(2 * pause, MOST_SECONDS_BETWEEN_TRIES)
                if not (self._has_warned or self._closing.is_set()):
                    self._has_warned = True
                    warn(f"MLflow at {self._failure} The search goes on, and MLflow will catch up.")
            if is_last_round:
                break
            self._closing.wait(pause)
        self._ended.set()


def catch_up(run: Run, tracker: Tracker | None = None) -> Experiment:
    """Writes whatever MLflow lacks of a run, and returns the run's experiment."""
    tracker = Tracker.of(run, tracker)
    try:
        with run.home.lock_run(run.name):
            mirror = Mirror(run, tracker)
            for study in (*open_studies(run).values(), *studies_outside_phases(run, read_phases(run))):
                mirror.submit_all(study)
            with _as_search_failure(tracker):
                experiment = mirror.write_pending(is_last_round=True)
            _try_results(experiment, tracker)
    except RunInUse:  # Its driver keeps MLflow up to date.
        with _as_search_failure(tracker):
            experiment = Experiment(run, tracker)
    return experiment


def catch_up_others(run: Run, tracker: Tracker) -> None:
    """Catches up the home's other runs that use this tracker. A damaged run stops none of the rest."""
    for name in sorted(set(run.home.run_names()) - {run.name}):
        try:
            other = run.home.open_run(name)
            if other and Tracker.of(other).stored == tracker.stored:
                catch_up(other, tracker)
        except (InputError, SearchFailed) as error:
            warn(f"MLflow may lack run '{name}'. {error}")


def _try_results(experiment: Experiment, tracker: Tracker) -> None:
    try:
        experiment.write_results()
        if experiment.artifact_error:
            raise experiment.artifact_error
    except Exception as error:  # The leaderboard is worth opening without these files.
        warn(f"MLflow lacks some files of '{experiment.name}'. {explain(tracker, error)}")


@contextmanager
def _as_search_failure(tracker: Tracker) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SearchFailed(f"MLflow at {explain(tracker, error)}") from None
