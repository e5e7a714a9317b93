"""A run's experiment in MLflow: one flat MLflow run a trial. Every write can be repeated without harm."""

from collections.abc import Iterator
from typing import Any

from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.entities import Run as MlflowRun

from pipeline.formatting import without_passwords
from pipeline.store.runs import Run
from pipeline.store.study import read_phases
from pipeline.store.tracker import Tracker
from pipeline.store.trials import TrialRecord, winners_key
from pipeline.tracking.connecting import connect
from pipeline.tracking.results import RESULTS_TAG, log_results
from pipeline.tracking.view import CURRENT_TAG, NOTE_TAG, ORDER_TAG, VIEW, VIEW_TAG, describe, order_key, saved_view
from trainables.core.reports import is_collapsed

RUN_TAG = "spantune.run"
TRIAL_TAG = "spantune.trial"
LONGEST_VALUE = 5000
STATUS = {
    "complete": "FINISHED",
    "pruned": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
    "running": "RUNNING",
}
INTERRUPTED_STATUS = "SCHEDULED"


class Experiment:
    def __init__(self, run: Run, tracker: Tracker) -> None:
        self._run, self._client = run, connect(tracker)
        # A server knows where its artifacts go.
        self._artifact_location = None if tracker.is_server else (run.home.path / "artifacts" / run.record.id).as_uri()
        self.id = self._find_or_create()
        self._client.set_experiment_tag(self.id, VIEW_TAG, saved_view(run))
        # MLflow fixes this location for good, so it is stale in a home that was moved.
        self._keeps_artifacts = self._artifact_location in (
            None,
            self._client.get_experiment(self.id).artifact_location,
        )
        self._current: dict[str, str | None] = {}
        self._run_ids: dict[str, str] = {}
        self._params_found: dict[str, dict[str, str]] = {}
        self._settled: set[str] = set()
        self._entries_sent: dict[str, int] = {}
        self._search_run: MlflowRun | None = None
        self.artifact_error: Exception | None = None
        for existing in list(self._existing_runs()):
            self._take_in(existing)

    @property
    def leaderboard_page(self) -> str:
        return f"/#/experiments/{self.id}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"

    def write(self, trial: TrialRecord) -> str:
        """Brings the trial's MLflow run up to date, and returns its id."""
        self._drop_if_misstated(trial)
        if trial.key not in self._run_ids:
            self._create(trial)
        elif trial.key not in self._settled and trial.key not in self._entries_sent:
            self._client.update_run(self._run_ids[trial.key], status=STATUS["running"])  # it was interrupted
        run_id = self._run_ids[trial.key]
        end = _millis(trial.entries[-1].time if trial.entries else trial.started)
        if trial.key not in self._settled:
            self._write_progress(run_id, trial, end)
        if scores := self._run.record.test_scores.get(trial.key):
            self._client.log_batch(run_id, [Metric(f"test_{k}", v, end, trial.examples) for k, v in scores.items()])
        return run_id

    def write_results(self) -> None:
        """Once the search has its verdict."""
        phases = read_phases(self._run)
        if not self._keeps_artifacts or self._run.record.verdict.get("winners") != winners_key(phases):
            return
        best = list(phases.values())[-1][0]
        log_results(self._client, self.id, self._run, phases, self._run_ids[best.key], self._search_run)

    def mark_current(self) -> None:
        """Keeps the trials of a phase that was started afresh off the leaderboard."""
        for key, run_id in self._run_ids.items():
            current = self._current_tag(key)
            if self._current.get(key) != current:
                self._client.set_tag(run_id, CURRENT_TAG, current)
                self._current[key] = current

    def mark_interrupted(self) -> None:
        """Trials that will go on at the next start must not look as if they ran now."""
        for key in self._run_ids.keys() - self._settled:
            self._client.update_run(self._run_ids[key], status=INTERRUPTED_STATUS)

    def _take_in(self, existing: MlflowRun) -> None:
        key, is_search_run = existing.data.tags.get(TRIAL_TAG), RESULTS_TAG in existing.data.tags
        if key in self._run_ids or (is_search_run and self._search_run):
            self._client.delete_run(existing.info.run_id)  # a request that timed out was carried out after all
        elif is_search_run:
            self._search_run = existing
        elif key:
            self._run_ids[key], self._current[key] = existing.info.run_id, existing.data.tags.get(CURRENT_TAG)
            self._params_found[key] = existing.data.params
            if existing.info.status not in (STATUS["running"], INTERRUPTED_STATUS):
                self._settled.add(key)

    def _drop_if_misstated(self, trial: TrialRecord) -> None:
        """MLflow never lets a parameter change, so a run with settings that its trial did not have is made anew."""
        found = self._params_found.pop(trial.key, {})
        if any(key in found and found[key] != _param_text(value) for key, value in trial.params.items()):
            self._client.delete_run(self._run_ids.pop(trial.key))
            self._settled.discard(trial.key)

    def _current_tag(self, key: str) -> str:
        return str(key.partition("/")[0] in self._run.record.studies.values()).lower()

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
        self._run_ids[trial.key] = self._client.create_run(
            self.id, _millis(trial.started), tags, trial.name
        ).info.run_id
        self._current[trial.key] = tags[CURRENT_TAG]

    def _write_progress(self, run_id: str, trial: TrialRecord, end: int) -> None:
        # The study's own timestamps, because MLflow stores an identical point only once.
        points = [
            Metric(name, value, _millis(entry.time), entry.report.examples)
            for entry in trial.entries[self._entries_sent.get(trial.key, 0) :]
            for name, value in entry.report.metrics.items()
        ]
        tags = [RunTag("state", trial.state), RunTag(ORDER_TAG, order_key(self._run, trial))]
        if trial.score is not None:
            points.append(Metric("score", trial.score, end, trial.examples))
            tags.append(RunTag("collapsed", str(is_collapsed(trial.metrics)).lower()))
        if trial.error:
            tags.append(RunTag("error", without_passwords(trial.error)[:LONGEST_VALUE]))
        params = []
        if trial.key not in self._entries_sent:
            config = {k: without_passwords(v) if isinstance(v, str) else v for k, v in trial.config.items()}
            params = [Param(key, _param_text(value)) for key, value in config.items()]
            if self._keeps_artifacts:
                self._try_artifact(run_id, config)
        self._client.log_batch(run_id, points, params, tags)
        self._entries_sent[trial.key] = len(trial.entries)
        if trial.state != "running":
            self._client.set_terminated(run_id, STATUS[trial.state], end)
            self._settled.add(trial.key)

    def _try_artifact(self, run_id: str, config: dict[str, Any]) -> None:
        """The artifact store can fail on its own. If all of MLflow is down, the next call says so."""
        try:
            self._client.log_dict(run_id, config, "config.json")
        except Exception as error:
            self.artifact_error = error

    def _find_or_create(self) -> str:
        run, client = self._run, self._client
        for found in client.search_experiments(ViewType.ALL, filter_string=f"tags.`{RUN_TAG}` = '{run.record.id}'"):
            if found.lifecycle_stage == "deleted":
                client.restore_experiment(found.experiment_id)
            return found.experiment_id
        # An earlier run of this name keeps its experiment, even a deleted one.
        name = f"{run.name}-{run.record.id}" if client.get_experiment_by_name(run.name) else run.name
        tags = {
            RUN_TAG: run.record.id,
            NOTE_TAG: describe(run),
            "mlflow.experimentKind": "custom_model_development",
        }
        return client.create_experiment(name, self._artifact_location, tags)

    def _existing_runs(self) -> Iterator[MlflowRun]:
        page = self._client.search_runs([self.id])
        yield from page
        while page.token:
            page = self._client.search_runs([self.id], page_token=page.token)
            yield from page


def _millis(seconds: float) -> int:
    return int(seconds * 1000)


def _param_text(value: object) -> str:
    return without_passwords(str(value))[:LONGEST_VALUE]
