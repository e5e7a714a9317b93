"""Writes a run's trials to its experiment in MLflow. Every write can be repeated without harm."""

import os
import posixpath
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment as MlflowExperiment
from mlflow.entities import LifecycleStage, Metric, Param, RunData, RunTag, ViewType
from mlflow.entities import Run as MlflowRun
from sqlalchemy import column, create_engine, select, table, update
from sqlalchemy.pool import NullPool

from pipeline.formatting import without_passwords
from pipeline.store.runs import Run
from pipeline.store.study import read_phases
from pipeline.store.tracker import DATABASES, DATABRICKS, Tracker
from pipeline.store.trials import TrialRecord, winners_key
from pipeline.store.winner import run_winner
from pipeline.tracking.connecting import connect
from pipeline.tracking.descriptions import PRUNED_NOTE, describe_run
from pipeline.tracking.points import points_of, points_on_test
from pipeline.tracking.results import RESULTS_TAG, log_results
from pipeline.tracking.saved_view import saved_view
from pipeline.tracking.view import (
    COLOUR_TAG,
    CURRENT_TAG,
    NOTE_TAG,
    ORDER_TAG,
    RUN_TAG,
    TRIAL_TAG,
    VIEW_TAG,
    as_key,
    as_text,
    colour_of,
    end_of,
    has_replaced,
    millis,
    order_key,
    report_page,
    settings_with_effect,
)
from pipeline.views.leaderboard import state_of
from trainables.core.reports import is_collapsed

STATUS = {
    "complete": "FINISHED",
    "pruned": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
    "running": "RUNNING",
}
ERROR_TAG = "error"
WAITING = "SCHEDULED"
"""The status of a trial that is paused at a rung, or was interrupted."""

LOCATION_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


@dataclass
class _TrialRun:
    """What MLflow is known to hold of one trial."""

    id: str
    status: str
    current: str | None
    """The value of its `CURRENT_TAG`."""
    earlier: RunData | None = None
    """What an earlier start wrote, until that has been compared with the trial."""
    kept_tags: Container[str] = ()
    """Its description and its colour, if it has them, as the user may have chosen those."""
    entries_sent: int | None = None
    """How many reports this start has sent, or None before its first write."""
    is_settled: bool = False
    """Whether the trial has ended and MLflow has all of it."""


class Experiment:
    """Writes a run to its MLflow experiment, which it finds or creates, with one MLflow run for each trial."""

    def __init__(self, run: Run, tracker: Tracker) -> None:
        self._run, self._tracker, self._client = run, tracker, connect(tracker)
        # A server knows where its artifacts go.
        self._artifact_location = (run.home.path / "artifacts" / run.record.id).as_uri() if tracker.is_local else None
        earlier = next(restored_experiments(self._client, run.record.id), None)
        found = earlier or self._client.get_experiment(self._create_experiment())
        self.id: str = found.experiment_id
        self.name: str = found.name
        self._view: str | None = found.tags.get(VIEW_TAG)
        self._write_view()
        self.artifact_error: Exception | None = None
        self.report_page: str | None = None
        self._keeps_artifacts = self._reach_artifacts(found.artifact_location)
        self._trials: dict[str, _TrialRun] = {}
        self._search_run: MlflowRun | None = None
        self._deleted: dict[str | None, MlflowRun] = {}
        for existing in list(runs_in(self._client, self.id, ViewType.ALL)):
            if existing.info.lifecycle_stage == LifecycleStage.DELETED:
                self._deleted[existing.info.run_id] = existing
            else:
                self._adopt(existing)

    def write(self, trial: TrialRecord) -> str:
        """Brings the trial's MLflow run up to date, and returns its id."""
        if trial.key not in self._trials and (deleted := self._deleted.pop(trial.mlflow_run_id, None)):
            self._client.restore_run(deleted.info.run_id)  # A new run would lack the notes and the model of this one.
            self._adopt(deleted)
        logged = self._trials.get(trial.key)
        if logged and logged.earlier:
            self._reconcile(trial, logged, logged.earlier)
        if trial.key not in self._trials:
            self._trials[trial.key] = self._create(trial)
        logged = self._trials[trial.key]
        if not logged.is_settled or trial.state == "running":
            self._write_progress(logged, trial)
        if points := points_on_test(self._run, trial):
            self._client.log_batch(logged.id, points)
        return logged.id

    def write_results(self) -> None:
        """Logs the verdict, the report and the winner's model, if the search has reached its verdict."""
        run, phases = self._run, read_phases(self._run)
        best = run_winner(run, phases)
        # A run that was extended and then stopped keeps its results for as long as its winners stand.
        verdict = run.record.verdict
        if best and self._keeps_artifacts and verdict and verdict.winners == winners_key(phases):
            self._write_view()  # The kind of winner decides on a column.
            search_run_id = log_results(self._client, self.id, run, phases, best, self.write(best), self._search_run)
            self.report_page = search_run_id and report_page(self.id, search_run_id)

    def mark_current(self) -> None:
        """Tags the trials that belong on the leaderboard, which leaves out those of a phase that was started afresh."""
        for key, logged in self._trials.items():
            current = self._current_tag(key)
            if logged.current != current:
                self._client.set_tag(logged.id, CURRENT_TAG, current)
                logged.current = current

    def mark_interrupted(self) -> None:
        """Marks the running trials as waiting, because they go on only at the next start."""
        for logged in self._trials.values():
            if logged.status == STATUS["running"]:
                self._client.update_run(logged.id, status=WAITING)
                logged.status = WAITING

    def _write_view(self) -> None:
        if (view := saved_view(self._run)) != self._view:
            self._client.set_experiment_tag(self.id, VIEW_TAG, view)
            self._view = view

    def _adopt(self, existing: MlflowRun) -> None:
        """Notes an MLflow run that an earlier start left, or deletes it if it is a duplicate."""
        key, is_search_run = existing.data.tags.get(TRIAL_TAG), RESULTS_TAG in existing.data.tags
        if key in self._trials or (is_search_run and self._search_run):
            self._client.delete_run(existing.info.run_id)  # A request that timed out was carried out after all.
        elif is_search_run:
            self._search_run = existing
        elif key:
            info, data = existing.info, existing.data
            kept = data.tags.keys() & ({NOTE_TAG, COLOUR_TAG} if info.end_time else {NOTE_TAG})
            self._trials[key] = _TrialRun(info.run_id, info.status, data.tags.get(CURRENT_TAG), data, kept)

    def _reconcile(self, trial: TrialRecord, logged: _TrialRun, found: RunData) -> None:
        """Deletes a trial's earlier MLflow run if its settings differ, or marks it as settled if it is up to date."""
        logged.earlier = None
        settings = {as_key(key): as_text(value) for key, value in trial.params.items()}
        if any(found.params.get(key, value) != value for key, value in settings.items()):
            self._client.delete_run(self._trials.pop(trial.key).id)  # MLflow never lets a parameter change.
        elif logged.status == STATUS[trial.state] and self._tags(trial).items() <= found.tags.items():
            has_points = {point.key for point in points_of(trial)} <= found.metrics.keys()
            logged.is_settled = has_points and COLOUR_TAG in found.tags

    def _current_tag(self, key: str) -> str:
        record = self._run.record
        final = (
            record.final.study
            if record.final and record.verdict and record.final.winners == record.verdict.winners
            else None
        )
        studies = (*record.studies.values(), final, record.folds and record.folds.study)
        return str(key == record.best_input or key.partition("/")[0] in studies).lower()

    def _tags(self, trial: TrialRecord) -> dict[str, str]:
        """Returns the tags that change as the trial goes on."""
        return {"state": state_of(trial), ORDER_TAG: order_key(self._run, trial)}

    def _create(self, trial: TrialRecord) -> _TrialRun:
        tags = {
            TRIAL_TAG: trial.key,
            CURRENT_TAG: self._current_tag(trial.key),
            "phase": trial.phase.name,
            "trial": str(trial.number),
            "stage": trial.phase.stage,
            "data": self._run.record.data_label,
            "scale": self._run.record.definition.scale,
            **{f"input.{role}": parent for role, parent in trial.phase.parents.items()},
        }
        tags = {key: as_text(value) for key, value in tags.items()}
        created = self._client.create_run(self.id, millis(trial.started), tags, as_text(trial.name))
        return _TrialRun(created.info.run_id, STATUS["running"], tags[CURRENT_TAG])

    def _write_progress(self, logged: _TrialRun, trial: TrialRecord) -> None:
        points, tags = points_of(trial, logged.entries_sent or 0), self._tags(trial)
        if trial.score is not None:
            points.append(Metric("score", trial.score, end_of(trial), trial.examples))
            tags["collapsed"] = str(is_collapsed(trial.metrics)).lower()
        looks = {COLOUR_TAG: colour_of(trial)} | ({NOTE_TAG: PRUNED_NOTE} if trial.state == "pruned" else {})
        tags |= {key: value for key, value in looks.items() if key not in logged.kept_tags}
        if trial.device:
            tags["device"] = as_text(trial.device)
        if trial.error:
            tags[ERROR_TAG] = as_text(trial.error)
        params = []
        if logged.entries_sent is None:
            config = {k: without_passwords(v) if isinstance(v, str) else v for k, v in trial.config.items()}
            params = [Param(*setting) for setting in settings_with_effect(self._run, trial).items()]
            if self._keeps_artifacts:
                self._try_artifact(logged.id, config)
        self._client.log_batch(logged.id, points, params, [RunTag(key, value) for key, value in tags.items()])
        logged.entries_sent = len(trial.entries)
        status = WAITING if trial.is_paused else STATUS[trial.state]
        if trial.state != "running":
            self._client.set_terminated(logged.id, status, end_of(trial))
        elif status != logged.status:
            self._client.update_run(logged.id, status=status)
        logged.status, logged.is_settled = status, trial.state != "running"

    def _try_artifact(self, run_id: str, config: dict[str, Any]) -> None:
        """Logs config.json, and only notes a failure. If all of MLflow is down, the next call raises."""
        try:
            self._client.log_dict(run_id, config, "config.json")
        except Exception as error:
            self.artifact_error = error

    def _create_experiment(self) -> str:
        run, client, name = self._run, self._client, self._run.name
        if self._tracker.scheme in DATABRICKS:  # Its experiments are paths in the workspace.
            name = posixpath.join(posixpath.dirname(os.environ.get("MLFLOW_EXPERIMENT_NAME", "")) or "/Shared", name)
        if namesake := client.get_experiment_by_name(name):
            owner = namesake.tags.get(RUN_TAG)
            # A deleted experiment blocks its name, and cannot be given another.
            if namesake.lifecycle_stage == "active" and has_replaced(run, owner, self._tracker.uri):
                client.rename_experiment(namesake.experiment_id, f"{name}-{owner}")
            else:
                name = f"{name}-{run.record.id}"
        tags = {
            RUN_TAG: run.record.id,
            NOTE_TAG: describe_run(run),
            "mlflow.experimentKind": "custom_model_development",
        }
        return client.create_experiment(name, self._artifact_location, tags)

    def _reach_artifacts(self, location: str) -> bool:
        """Tells whether artifacts can be written, after pointing MLflow at those of a home that was moved.

        They cannot be if they lie with a server that this client does not go through.
        """
        if self._artifact_location in (None, location):
            return True
        is_ours = location.endswith(f"/artifacts/{self._run.record.id}") and self._tracker.scheme in DATABASES
        if is_ours:
            _move_artifacts(self._tracker.uri, self._run.record.id, str(self._artifact_location))
        else:
            self.artifact_error = LookupError(f"the experiment keeps its files at {location}, which is out of reach")
        return is_ours


def restored_experiments(client: MlflowClient, run_id: str) -> Iterator[MlflowExperiment]:
    """Yields the experiments of a run. A deleted one is restored first, because nothing in it could be changed."""
    for experiment in client.search_experiments(ViewType.ALL, filter_string=f"tags.`{RUN_TAG}` = '{run_id}'"):
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        yield experiment


def runs_in(client: MlflowClient, experiment_id: str, view: int = ViewType.ACTIVE_ONLY) -> Iterator[MlflowRun]:
    """Yields the MLflow runs of an experiment, from every page of the search."""
    page = client.search_runs([experiment_id], run_view_type=view)
    yield from page
    while page.token:
        page = client.search_runs([experiment_id], run_view_type=view, page_token=page.token)
        yield from page


def _move_artifacts(database: str, run_id: str, location: str) -> None:
    """Points MLflow's database at the artifacts of a home that was moved. MLflow has no call for that.

    Each path through `artifacts/RUN_ID` is rewritten to begin with `location`, in one transaction.
    """
    folder = f"/artifacts/{run_id}"
    with create_engine(database, poolclass=NullPool).begin() as connection:
        for table_name, column_name in LOCATION_COLUMNS:
            rows = table(table_name, column(column_name))
            path = rows.c[column_name]
            for old in connection.scalars(select(path).where(path.contains(folder)).distinct()).all():
                new = location + old.rpartition(folder)[2]
                connection.execute(update(rows).where(path == old).values({column_name: new}))
