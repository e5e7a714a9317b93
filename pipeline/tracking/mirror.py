"""Copies the study to MLflow from a thread of the driver, so that tracking never holds up scheduling."""

import threading
from typing import NamedTuple, Self

from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from pipeline.display.messages import say
from pipeline.store.runs import Run, RunInUse
from pipeline.store.study import PhaseStudy, open_studies
from pipeline.store.trials import TrialRecord
from pipeline.tracking.experiment import Experiment
from trainables.errors import InputError

SECONDS_BETWEEN_WRITES = 2.0


class _Update(NamedTuple):
    study: PhaseStudy
    trial: TrialRecord


class Mirror:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._experiment: Experiment | None = None
        self._pending: dict[str, _Update] = {}
        self._linked: dict[str, str] = {}
        self._error: Exception | None = None
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="mlflow-mirror", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        if self._error is not None:
            cause = str(self._error).partition("\n")[0]
            say(f"warning: MLflow is behind ({cause}). No result is lost: `spantune ui` catches it up.")

    def submit(self, study: PhaseStudy, trial: TrialRecord) -> None:
        """A record holds all of its trial's reports, so a newer one replaces one that is still waiting."""
        with self._lock:
            self._pending[trial.key] = _Update(study, trial)

    def submit_all(self, study: PhaseStudy) -> None:
        for trial in study.trials.values():
            self.submit(study, trial)

    def _work(self) -> None:
        while True:
            is_last_round = self._closing.is_set()
            try:
                self._write_pending(is_last_round)
                self._error = None
            except Exception as error:  # whatever is wrong with the tracker, the search goes on
                self._error, self._experiment = error, None
            if is_last_round:
                return
            self._closing.wait(SECONDS_BETWEEN_WRITES)

    def _write_pending(self, is_last_round: bool) -> None:
        self._experiment = self._experiment or Experiment(self._run)
        with self._lock:
            updates = list(self._pending.values())
        for update in updates:
            study, trial = update
            run_id = self._experiment.write(trial)
            if run_id != self._linked.get(trial.key, trial.mlflow_run_id):
                study.link_to_mlflow(trial.number, run_id)
                self._linked[trial.key] = run_id
            with self._lock:
                if self._pending[trial.key] is update:
                    del self._pending[trial.key]
        self._experiment.mark_current()
        if is_last_round:
            self._experiment.mark_interrupted()


def catch_up(run: Run) -> str:
    """Writes whatever MLflow lacks of a run, and returns the path of its leaderboard in the UI."""
    try:
        with run.home.lock_run(run.name), Mirror(run) as mirror:
            for study in open_studies(run).values():
                mirror.submit_all(study)
    except RunInUse:
        pass  # its driver keeps MLflow up to date
    try:
        return Experiment(run).leaderboard_page
    except (MlflowException, SQLAlchemyError) as error:
        raise InputError(
            f"{run.home.path / 'mlflow.db'}: cannot be opened. Move it away, and `ui` makes a new one."
        ) from error
