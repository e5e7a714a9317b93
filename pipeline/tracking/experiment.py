"""A run's experiment in MLflow: one flat MLflow run a trial. Every write can be repeated without harm."""

import os
import posixpath
from collections.abc import Iterator
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment as MlflowExperiment
from mlflow.entities import Metric, Param, RunData, RunTag, ViewType
from mlflow.entities import Run as MlflowRun

from pipeline.formatting import without_passwords
from pipeline.store.runs import Run
from pipeline.store.study import read_phases
from pipeline.store.tracker import DATABASES, DATABRICKS, Tracker
from pipeline.store.trials import TrialRecord, winners_key
from pipeline.store.winner import run_winner
from pipeline.tracking.connecting import connect
from pipeline.tracking.moving import move_artifacts
from pipeline.tracking.names import RUN_TAG, TRIAL_TAG, as_key, as_text, was_replaced_by
from pipeline.tracking.points import end_of, millis, points_of, points_on_test
from pipeline.tracking.results import RESULTS_TAG, log_results
from pipeline.tracking.view import CURRENT_TAG, NOTE_TAG, ORDER_TAG, VIEW_TAG, describe, order_key, saved_view
from pipeline.views.leaderboard import state_of
from search_spaces.conditions import conditions_of, is_used
from trainables.core.registry import BUILT_IN, find_stage
from trainables.core.reports import is_collapsed
from trainables.core.settings import StageConfig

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


class Experiment:
    def __init__(self, run: Run, tracker: Tracker) -> None:
        self._run, self._tracker, self._client = run, tracker, connect(tracker)
        # A server knows where its artifacts go.
        self._artifact_location = (run.home.path / "artifacts" / run.record.id).as_uri() if tracker.is_local else None
        found = self._find() or self._client.get_experiment(self._create_experiment())
        self.id: str = found.experiment_id
        self.name: str = found.name
        self._client.set_experiment_tag(self.id, VIEW_TAG, saved_view(run))
        self.artifact_error: Exception | None = None
        self._keeps_artifacts = self._reach_artifacts(found.artifact_location)
        self._current: dict[str, str | None] = {}
        self._run_ids: dict[str, str] = {}
        self._statuses: dict[str, str] = {}
        self._found: dict[str, RunData] = {}
        self._settled: set[str] = set()
        self._entries_sent: dict[str, int] = {}
        self._search_run: MlflowRun | None = None
        for existing in list(runs_in(self._client, self.id)):
            self._take_in(existing)

    def write(self, trial: TrialRecord) -> str:
        """Brings the trial's MLflow run up to date, and returns its id."""
        if found := self._found.pop(trial.key, None):
            self._compare(trial, found)
        if trial.key not in self._run_ids:
            self._create(trial)
        run_id = self._run_ids[trial.key]
        if trial.key not in self._settled or trial.state == "running":
            self._write_progress(run_id, trial)
        if points := points_on_test(self._run, trial):
            self._client.log_batch(run_id, points)
        return run_id

    def write_results(self) -> None:
        """Once the search has its verdict."""
        run, phases = self._run, read_phases(self._run)
        best = run_winner(run, phases)
        if best and self._keeps_artifacts and run.record.verdict.get("winners") == winners_key(phases):
            log_results(self._client, self.id, run, phases, best, self.write(best), self._search_run)

    def mark_current(self) -> None:
        """Keeps the trials of a phase that was started afresh off the leaderboard."""
        for key, run_id in self._run_ids.items():
            current = self._current_tag(key)
            if self._current.get(key) != current:
                self._client.set_tag(run_id, CURRENT_TAG, current)
                self._current[key] = current

    def mark_interrupted(self) -> None:
        """Trials that will go on at the next start must not look as if they ran now."""
        for key in [key for key, status in self._statuses.items() if status == STATUS["running"]]:
            self._client.update_run(self._run_ids[key], status=WAITING)
            self._statuses[key] = WAITING

    def _take_in(self, existing: MlflowRun) -> None:
        key, is_search_run = existing.data.tags.get(TRIAL_TAG), RESULTS_TAG in existing.data.tags
        if key in self._run_ids or (is_search_run and self._search_run):
            self._client.delete_run(existing.info.run_id)  # a request that timed out was carried out after all
        elif is_search_run:
            self._search_run = existing
        elif key:
            self._run_ids[key], self._current[key] = existing.info.run_id, existing.data.tags.get(CURRENT_TAG)
            self._found[key], self._statuses[key] = existing.data, existing.info.status

    def _compare(self, trial: TrialRecord, found: RunData) -> None:
        """Decides what becomes of the MLflow run that an earlier start left for the trial."""
        settings = {as_key(key): as_text(value) for key, value in trial.params.items()}
        if any(found.params.get(key, value) != value for key, value in settings.items()):
            self._client.delete_run(self._run_ids.pop(trial.key))  # MLflow never lets a parameter change
        elif self._statuses[trial.key] == STATUS[trial.state] and self._tags(trial).items() <= found.tags.items():
            self._settled.add(trial.key)

    def _current_tag(self, key: str) -> str:
        record = self._run.record
        final = record.final.get("study") if record.final.get("winners") == record.verdict.get("winners") else None
        return str(key == record.best_input or key.partition("/")[0] in (*record.studies.values(), final)).lower()

    def _tags(self, trial: TrialRecord) -> dict[str, str]:
        """Those that change as the trial goes on."""
        return {"state": state_of(trial), ORDER_TAG: order_key(self._run, trial)}

    def _create(self, trial: TrialRecord) -> None:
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
        self._run_ids[trial.key], self._statuses[trial.key] = created.info.run_id, STATUS["running"]
        self._current[trial.key] = tags[CURRENT_TAG]

    def _write_progress(self, run_id: str, trial: TrialRecord) -> None:
        points, tags = points_of(trial.entries[self._entries_sent.get(trial.key, 0) :]), self._tags(trial)
        if trial.score is not None:
            points.append(Metric("score", trial.score, end_of(trial), trial.examples))
            tags["collapsed"] = str(is_collapsed(trial.metrics)).lower()
        if trial.device:
            tags["device"] = as_text(trial.device)
        if trial.error:
            tags[ERROR_TAG] = as_text(trial.error)
        params = []
        if trial.key not in self._entries_sent:
            config = {k: without_passwords(v) if isinstance(v, str) else v for k, v in trial.config.items()}
            params = [Param(as_key(key), as_text(config[key])) for key in _settings_with_effect(self._run, trial)]
            if self._keeps_artifacts:
                self._try_artifact(run_id, config)
        self._client.log_batch(run_id, points, params, [RunTag(key, value) for key, value in tags.items()])
        self._entries_sent[trial.key] = len(trial.entries)
        status = WAITING if trial.is_paused else STATUS[trial.state]
        if trial.state != "running":
            self._client.set_terminated(run_id, status, end_of(trial))
            self._settled.add(trial.key)
        else:
            self._settled.discard(trial.key)
            if status != self._statuses[trial.key]:
                self._client.update_run(run_id, status=status)
        self._statuses[trial.key] = status

    def _try_artifact(self, run_id: str, config: dict[str, Any]) -> None:
        """The artifact store can fail on its own. If all of MLflow is down, the next call says so."""
        try:
            self._client.log_dict(run_id, config, "config.json")
        except Exception as error:
            self.artifact_error = error

    def _find(self) -> MlflowExperiment | None:
        ours = f"tags.`{RUN_TAG}` = '{self._run.record.id}'"
        found = next(iter(self._client.search_experiments(ViewType.ALL, filter_string=ours)), None)
        if found and found.lifecycle_stage == "deleted":
            self._client.restore_experiment(found.experiment_id)
        return found

    def _create_experiment(self) -> str:
        run, client, name = self._run, self._client, self._run.name
        if self._tracker.scheme in DATABRICKS:  # its experiments are paths in the workspace
            name = posixpath.join(posixpath.dirname(os.environ.get("MLFLOW_EXPERIMENT_NAME", "")) or "/Shared", name)
        if holder := client.get_experiment_by_name(name):
            owner = holder.tags.get(RUN_TAG)
            # A deleted experiment blocks its name, and cannot be given another.
            if holder.lifecycle_stage == "active" and was_replaced_by(run, owner, self._tracker.uri):
                client.rename_experiment(holder.experiment_id, f"{name}-{owner}")
            else:
                name = f"{name}-{run.record.id}"
        tags = {
            RUN_TAG: run.record.id,
            NOTE_TAG: describe(run),
            "mlflow.experimentKind": "custom_model_development",
        }
        return client.create_experiment(name, self._artifact_location, tags)

    def _reach_artifacts(self, location: str) -> bool:
        """Follows a home that was moved. False if the artifacts lie with a server that we are not going through."""
        if self._artifact_location in (None, location):
            return True
        is_ours = location.endswith(f"/artifacts/{self._run.record.id}") and self._tracker.scheme in DATABASES
        if is_ours:
            move_artifacts(self._tracker.uri, self._run.record.id, str(self._artifact_location))
        else:
            self.artifact_error = LookupError(f"the experiment keeps its files at {location}, which is out of reach")
        return is_ours


def runs_in(client: MlflowClient, experiment_id: str, view: int = ViewType.ACTIVE_ONLY) -> Iterator[MlflowRun]:
    page = client.search_runs([experiment_id], run_view_type=view)
    yield from page
    while page.token:
        page = client.search_runs([experiment_id], run_view_type=view, page_token=page.token)
        yield from page


def _settings_with_effect(run: Run, trial: TrialRecord) -> list[str]:
    info, config = trial.phase, trial.config
    defined = run.record.definition.phases.get(info.name)
    # A user's own stage is code, which the mirror does not run.
    config_type = find_stage(info.stage).config_type if info.stage in BUILT_IN else StageConfig
    conditions = conditions_of(config_type, defined.options.get("conditions", {}) if defined else {})
    return [
        key for key in config if key in trial.params or (key not in info.searched and is_used(key, config, conditions))
    ]
