"""Logs the end of a search to MLflow: the verdict, the report and the winner's model. Every step can be repeated."""

import json
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModel, LoggedModelOutput, LoggedModelStatus, Metric
from mlflow.entities import Run as MlflowRun
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_DATASET_CONTEXT, MLFLOW_MODEL_VERSIONS

from pipeline.export.facts import without_path
from pipeline.export.folder import is_exportable
from pipeline.export.preparing import write_export
from pipeline.formatting import markdown_code, without_passwords
from pipeline.notices import warn
from pipeline.store.front import front_of
from pipeline.store.overlap import scored_on
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials
from pipeline.tracking.connecting import is_unsupported
from pipeline.tracking.view import (
    NOTE_TAG,
    RUN_TAG,
    TRIAL_TAG,
    as_key,
    as_text,
    describe,
    has_replaced,
    leaderboard_page,
    millis,
    points_of,
    points_on_test,
)
from pipeline.views.leaderboard import COSTS, SCORES, define
from trainables.core.checksums import fingerprint

RESULTS_TAG = "spantune.results"
"""The tag that says which state of the search was logged. It is set last, so after a kill all is written again."""
REFUSED_TAG = "spantune.refused"
"""The tag that lists what the tracker would not take. The user has been told, so later tries are silent."""
REPORT = "report.html"

ALIAS = "winner"
MODEL_METRICS = (*SCORES, *COSTS, "test_f1", "test_em", "test_avna")
LONGEST_DATA_NAME = 200


def log_results(
    client: MlflowClient,
    experiment_id: str,
    run: Run,
    phases: Trials,
    best: TrialRecord,
    winners_run_id: str,
    existing: MlflowRun | None,
) -> None:
    """Logs the verdict and the report in an MLflow run named "search", and registers the winner's model.

    `existing` is that run if an earlier start made it. Only what is out of date or was refused is written again.
    """
    trials = [trial for each in phases.values() for trial in each]
    assert run.record.verdict is not None
    verdict = run.record.verdict.model_dump()
    state = fingerprint([verdict, best.key, [(trial.key, trial.state) for trial in trials]])
    tags = existing.data.tags if existing else {}
    is_current, refused_before = tags.get(RESULTS_TAG) == state, tags.get(REFUSED_TAG, "")
    if is_current and not refused_before:
        return
    from pipeline.report.page import render_report  # It imports matplotlib, which is slow.

    front = front_of(phases)
    is_stale = existing and not is_current and front  # MLflow cannot drop a point of an earlier front.
    if existing and is_stale:
        client.delete_run(existing.info.run_id)
    run_id = _log_verdict(client, experiment_id, run, verdict, [best, *trials], None if is_stale else existing)
    client.set_tag(run_id, "winner", as_text(best.name))
    for step, trial in enumerate(() if is_current else front):  # MLflow can draw one of these against another.
        points = (Metric(f"front_{name}", trial.metrics[name], millis(time.time()), step) for name in ("f1", *COSTS))
        client.log_batch(run_id, list(points))
    writes = {
        "the report": lambda: client.log_text(run_id, without_passwords(render_report(run)), REPORT),
        "the winner's model": lambda: log_winner(client, run, best, winners_run_id),
    }
    refused = []
    for what, write in writes.items():
        try:
            if not is_current or what in refused_before:
                write()
        except Exception as error:
            if not is_unsupported(error):
                raise
            refused.append(what)
            if what not in refused_before:
                warn(_refusal(what, error))
    client.set_experiment_tag(experiment_id, NOTE_TAG, _description(run, best, experiment_id, run_id, refused))
    if refused or refused_before:
        client.set_tag(run_id, REFUSED_TAG, ", ".join(refused))
    client.set_tag(run_id, RESULTS_TAG, state)


def _log_verdict(
    client: MlflowClient,
    experiment_id: str,
    run: Run,
    verdict: Mapping[str, Any],
    trials: list[TrialRecord],
    existing: MlflowRun | None,
) -> str:
    """Logs this verdict's figures in place of any earlier one's, and returns the id of the run "search"."""
    figures = dict(_figures(verdict, "verdict"))
    if existing and {key for key in existing.data.metrics if not key.startswith("front_")} - figures.keys():
        client.delete_run(existing.info.run_id)  # MLflow cannot drop a metric.
        existing = None
    start = millis(min(trial.started for trial in trials))
    run_id: str = (existing or client.create_run(experiment_id, start, {RESULTS_TAG: ""}, "search")).info.run_id
    client.set_terminated(run_id, "FINISHED", millis(max(e.time for trial in trials for e in trial.entries)))
    # Of two values with one step and one timestamp, MLflow shows the larger and not the later.
    now, shown = millis(time.time()), existing.data.metrics if existing else {}
    client.log_batch(run_id, [Metric(key, value, now, 0) for key, value in figures.items() if shown.get(key) != value])
    return run_id


def _figures(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _figures(value, f"{prefix}_{key}")
        elif isinstance(value, float):
            yield f"{prefix}_{key}", value


def _description(run: Run, best: TrialRecord, experiment_id: str, run_id: str, refused: list[str]) -> str:
    report = f" [Read its report](#/experiments/{experiment_id}/runs/{run_id}/artifacts/{REPORT})."
    return (
        f"{describe(run)} The winner is {markdown_code(best.name)}.{'' if 'the report' in refused else report} "
        f"[Open its leaderboard]({leaderboard_page(experiment_id)}).\n\n{define(best.metrics)}"
    )


def _refusal(what: str, error: Exception) -> str:
    cause = " ".join(str(error).split())[:150] or type(error).__name__
    action, command = ("keep", "report") if what == "the report" else ("register", "export")
    return f"this MLflow does not {action} {what} ({cause}). It has every score; `spantune {command}` works."


def log_winner(client: MlflowClient, run: Run, trial: TrialRecord, run_id: str) -> None:
    """Logs the trial's export under its MLflow run, and registers it as the `winner` version of the run's model."""
    if not is_exportable(trial.phase.stage):
        return
    tags = {RUN_TAG: run.record.id, TRIAL_TAG: trial.key}
    model = _logged_model(client, run, trial, run_id, tags)
    _log_scores(client, run, trial, run_id, model)
    name = _registered_name(client, run)
    versions = client.search_model_versions(f"run_id = '{run_id}'")
    version = next((each for each in versions if each.name == name and tags.items() <= each.tags.items()), None)
    if version is None:
        score = f"F1 {trial.metrics['f1']:.2f} on {scored_on(run, trial)}"
        description = as_text(f"{trial.name}: {score}, of {_data_name(run)}")
        # The source is a location, because MLflow would look up `models:/` through the global tracking URI.
        version = client.create_model_version(
            name, model.artifact_location, run_id, tags, description=description, model_id=model.model_id
        )
    # The UI calls a model registered by this tag alone, and only a server sets it unasked.
    registered = json.dumps([{"name": name, "version": str(version.version)}])
    client.set_logged_model_tags(model.model_id, {MLFLOW_MODEL_VERSIONS: registered})
    client.set_registered_model_alias(name, ALIAS, version.version)


def _registered_name(client: MlflowClient, run: Run) -> str:
    """Registers the run's name, with its id if someone else's model has that name, and returns it."""
    with_id = f"{run.name}-{run.record.id}"
    if _find_registered(client, with_id):
        return with_id
    namesake = _find_registered(client, run.name)
    owner = namesake.tags.get(RUN_TAG) if namesake else None
    if has_replaced(run, owner, client.tracking_uri):
        client.set_registered_model_tag(run.name, RUN_TAG, run.record.id)  # Its old versions stay.
    elif owner != run.record.id:
        name = with_id if namesake else run.name
        client.create_registered_model(name, {RUN_TAG: run.record.id}, f"The winners of Spantune's run {run.name}")
        if namesake:
            warn(f"MLflow's model '{run.name}' is another run's. This winner is models:/{name}@{ALIAS}.")
        return name
    return run.name


def _find_registered(client: MlflowClient, name: str) -> RegisteredModel | None:
    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def _logged_model(client: MlflowClient, run: Run, trial: TrialRecord, run_id: str, tags: dict[str, str]) -> LoggedModel:
    """Returns the trial's logged model, after taking any steps of logging it that a kill left undone."""
    source = client.get_run(run_id)
    experiment = source.info.experiment_id
    earlier = client.search_logged_models([experiment], f"source_run_id = '{run_id}'")
    model = next((each for each in earlier if tags.items() <= each.tags.items()), None)
    if model is None:
        run.existing_model(trial.phase.study, trial.number)  # This raises before MLflow gets an empty model.
        params = {as_key(key): as_text(value) for key, value in trial.params.items()}
        model = client.create_logged_model(experiment, ALIAS, run_id, tags, params, "question-answering")
    if model.status != LoggedModelStatus.READY:
        from pipeline.export.mlflow_format import write_mlflow_model  # It is slow to import, and seldom needed.

        with tempfile.TemporaryDirectory(prefix="spantune-model-") as folder:
            write_export(run, trial, Path(folder) / "data")
            write_mlflow_model(Path(folder), "data", model)
            client.log_model_artifacts(model.model_id, folder)
        client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
    if model.model_id not in [output.model_id for output in (source.outputs.model_outputs if source.outputs else [])]:
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, trial.examples)])
    return model


def _log_scores(client: MlflowClient, run: Run, trial: TrialRecord, run_id: str, model: LoggedModel) -> None:
    """Gives the model the last points of its trial, each with the split that it was measured on."""
    latest = {point.key: point for point in (*points_of(trial.entries), *points_on_test(run, trial))}
    logged = {metric.key for metric in model.metrics or ()}
    datasets, metrics = {}, []
    for point in (latest[key] for key in MODEL_METRICS if key in latest and key not in logged):
        split = "test" if point.key.startswith("test_") else "dev"
        data = datasets[split] = _dataset(run, split)
        metrics.append(
            Metric(point.key, point.value, point.timestamp, point.step, model.model_id, data.name, data.digest)
        )
    if metrics:
        inputs = [DatasetInput(data, [InputTag(MLFLOW_DATASET_CONTEXT, split)]) for split, data in datasets.items()]
        client.log_inputs(run_id, inputs)
        client.log_batch(run_id, metrics)


def _dataset(run: Run, split: str) -> Dataset:
    digest, source = fingerprint([run.record.definition.data, split])[:8], {"data": as_text(run.record.data_label)}
    profile = json.dumps({"num_rows": run.record.data_counts[split]["questions"]})
    return Dataset(f"{_data_name(run)} ({split})", digest, "spantune", json.dumps(source), profile=profile)


def _data_name(run: Run) -> str:
    return as_text(without_path(run.record.data_label))[:LONGEST_DATA_NAME]
