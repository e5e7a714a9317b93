"""The winner in MLflow's model registry. Every step can be repeated without harm, so a kill leaves no double."""

import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException

from pipeline.export.winner import is_exportable
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord

ALIAS = "winner"
RUN_TAG = "spantune.run"
TRIAL_TAG = "spantune.trial"


def log_winner(client: MlflowClient, run: Run, trial: TrialRecord, run_id: str) -> None:
    """Logs the trial's export under its MLflow run, as a version of the run's registered model, and gives it ALIAS."""
    if not is_exportable(trial.phase.stage):
        return
    name, exists = _registered_name(client, run)
    tags = {RUN_TAG: run.record.id, TRIAL_TAG: trial.key}
    versions = client.search_model_versions(f"name = '{name}'") if exists else []
    version = next((each for each in versions if tags.items() <= each.tags.items()), None)
    if version is None:
        model = _logged_model(client, run, trial, run_id, tags)
        if not exists:
            client.create_registered_model(name, {RUN_TAG: run.record.id}, f"The winners of Spantune's run {run.name}")
        description = f"{trial.name}: F1 {trial.metrics['f1']:.2f} on dev"
        # By its location, because MLflow would look up a `models:/` source through the global tracking URI.
        version = client.create_model_version(
            name, model.artifact_location, run_id, tags, description=description, model_id=model.model_id
        )
    client.set_registered_model_alias(name, ALIAS, version.version)


def _registered_name(client: MlflowClient, run: Run) -> tuple[str, bool]:
    """The run's name, with its id if someone else's model has that name; and whether it is registered yet."""
    found = {name: _find_registered(client, name) for name in (run.name, f"{run.name}-{run.record.id}")}
    for name, model in found.items():
        if model is not None and model.tags.get(RUN_TAG) == run.record.id:
            return name, True
    plain, with_id = found
    return plain if found[plain] is None else with_id, False


def _find_registered(client: MlflowClient, name: str) -> RegisteredModel | None:
    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def _logged_model(client: MlflowClient, run: Run, trial: TrialRecord, run_id: str, tags: dict[str, str]) -> LoggedModel:
    from pipeline.export.mlflow_format import write_mlflow_model  # slow to import, and seldom needed

    run.existing_model(trial.phase.study, trial.number)  # or an empty model would be left in MLflow
    source = client.get_run(run_id)
    experiment = source.info.experiment_id
    earlier = client.search_logged_models([experiment], f"source_run_id = '{run_id}'")
    model = next((each for each in earlier if tags.items() <= each.tags.items()), None)
    if model is None:
        params = {key: str(value) for key, value in trial.params.items()}
        model = client.create_logged_model(experiment, ALIAS, run_id, tags, params, "question-answering")
    if model.status != LoggedModelStatus.READY:
        with tempfile.TemporaryDirectory(prefix="spantune-model-") as folder:
            write_mlflow_model(run, trial, model, Path(folder))
            client.log_model_artifacts(model.model_id, folder)
        client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
    if model.model_id not in [output.model_id for output in (source.outputs.model_outputs if source.outputs else [])]:
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, trial.examples)])
    return model
