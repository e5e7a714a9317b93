"""Logs a winner's model to MLflow, and registers it. Every step can be repeated."""

import json
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModel, LoggedModelOutput, LoggedModelStatus, Metric
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_DATASET_CONTEXT, MLFLOW_MODEL_VERSIONS

from pipeline.export.facts import without_path
from pipeline.export.folder import is_exportable
from pipeline.export.preparing import write_export
from pipeline.notices import warn
from pipeline.store.overlap import find_parent, scored_on
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from pipeline.store.winner import as_winner
from pipeline.tracking.descriptions import describe_registered, describe_version
from pipeline.tracking.points import points_of, points_on_test
from pipeline.tracking.view import RUN_TAG, TRIAL_TAG, as_text, has_replaced, settings_with_effect
from pipeline.views.leaderboard import COSTS, SCORES
from trainables.core.checksums import fingerprint
from trainables.datasets.dataset import ALL_LABELS

ALIAS, STAGE_TAG = "winner", "spantune.stage"
DESCRIPTION_TAG = "spantune.description"
"""The registered model's tag with the fingerprint of our description, by which a user's edit is noticed."""
MODEL_METRICS = (*SCORES, *COSTS, "test_f1", "test_em", "test_avna")
LONGEST_DATA_NAME = 200


def needs_registering(client: MlflowClient, trial: TrialRecord, run_id: str) -> bool:
    """Tells whether a trial's model can be registered, and lacks its finished version or the alias."""
    if not is_exportable(trial.phase.stage):
        return False
    names = (each.name for each in client.search_model_versions(f"run_id = '{run_id}'") if STAGE_TAG in each.tags)
    return not any(ALIAS in client.get_registered_model(name).aliases for name in names)


def log_winner(client: MlflowClient, run: Run, trial: TrialRecord, run_id: str, is_new: bool = True) -> None:
    """Logs the trial's export under its MLflow run, and registers it as the `winner` version of the run's model.

    Only a new result takes that alias from another version, as the user may have moved it there.
    """
    if not is_exportable(trial.phase.stage):
        return
    tags = {RUN_TAG: run.record.id, TRIAL_TAG: trial.key}
    sources = _trials_behind(run, trial)
    model = _logged_model(client, run, trial, run_id, tags)
    settings = settings_with_effect(run, sources[0])
    if missing := {key: value for key, value in settings.items() if key not in (model.params or {})}:
        client.log_model_params(model.model_id, missing)
    _log_scores(client, run, trial, run_id, model)
    name = _registered_name(client, run)
    versions = client.search_model_versions(f"run_id = '{run_id}'")
    version = next((each for each in versions if each.name == name and tags.items() <= each.tags.items()), None)
    description = describe_version(run, as_winner(run, trial), sources)
    if version is None:
        # The source is a location, because MLflow would look up `models:/` through the global tracking URI.
        version = client.create_model_version(
            name, model.artifact_location, run_id, tags, description=description, model_id=model.model_id
        )
    # The UI calls a model registered by this tag alone, and only a server sets it unasked.
    registered = json.dumps([{"name": name, "version": str(version.version)}])
    client.set_logged_model_tags(model.model_id, {MLFLOW_MODEL_VERSIONS: registered})
    if is_new or ALIAS not in client.get_registered_model(name).aliases:
        client.set_registered_model_alias(name, ALIAS, version.version)
    _update_description(client, run, name, description)
    client.set_model_version_tag(name, version.version, STAGE_TAG, trial.phase.stage)  # It marks the work as done.


def _trials_behind(run: Run, trial: TrialRecord) -> list[TrialRecord]:
    """Returns the trials whose settings made a winner: an ensemble's members, another finalist's best, or itself."""
    winner = as_winner(run, trial)
    found = (find_parent(run, trial, name) for name in winner.made_from[: None if winner.kind == "ensemble" else 1])
    return [source for _, source in filter(None, found)] or [trial]


def _update_description(client: MlflowClient, run: Run, name: str, winners_description: str) -> None:
    """Puts the winner's description on the registered model's page, unless the user has written their own there."""
    found, description = client.get_registered_model(name), describe_registered(run, winners_description)
    is_unedited = found.tags.get(DESCRIPTION_TAG) == fingerprint(found.description)
    if is_unedited or found.description in (describe_registered(run), description):
        client.update_registered_model(name, description)
        client.set_registered_model_tag(name, DESCRIPTION_TAG, fingerprint(description))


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
        client.create_registered_model(name, {RUN_TAG: run.record.id}, describe_registered(run))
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
        model = client.create_logged_model(experiment, ALIAS, run_id, tags, model_type="question-answering")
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
    latest = {point.key: point for point in (*points_of(trial), *points_on_test(run, trial))}
    logged = {metric.key for metric in model.metrics or ()}
    datasets, metrics = {}, []
    for point in (latest[key] for key in MODEL_METRICS if key in latest and key not in logged):
        split = "test" if point.key.startswith("test_") else scored_on(run, trial)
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
    parts = ("train", "dev") if split == ALL_LABELS else (split,)
    profile = json.dumps({"num_rows": sum(run.record.data_counts[each]["questions"] for each in parts)})
    name = as_text(without_path(run.record.data_label))[:LONGEST_DATA_NAME]
    return Dataset(f"{name} ({split})", digest, "spantune", json.dumps(source), profile=profile)
