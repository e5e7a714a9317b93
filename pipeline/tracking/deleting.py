"""Takes a run's experiment and models out of MLflow. Every step can be repeated without harm."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mlflow import MlflowClient
from mlflow.entities import Experiment, LifecycleStage, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from pipeline.store.tracker import Tracker
from pipeline.tracking.connecting import connect, database_file, is_unsupported
from pipeline.tracking.experiment import ERROR_TAG, runs_in
from pipeline.tracking.names import RUN_TAG
from pipeline.tracking.purging import purge_experiment


def delete_records(tracker: Tracker, run_ids: Iterable[str]) -> None:
    """A bare store's artifacts are left to the caller: in a home that was copied, the store names the original's."""
    if (file := database_file(tracker)) and not file.exists():
        return
    client = connect(tracker)
    for run_id in run_ids:
        ours = f"tags.`{RUN_TAG}` = '{run_id}'"
        with _where_supported():
            _delete_registered(client, ours)
        for experiment in client.search_experiments(ViewType.ALL, filter_string=ours):
            if experiment.lifecycle_stage == LifecycleStage.DELETED:  # nothing in it can be changed
                client.restore_experiment(experiment.experiment_id)
            if tracker.is_local:
                client.delete_experiment(experiment.experiment_id)
                purge_experiment(tracker, experiment.experiment_id)
            else:
                _delete_on_server(client, experiment, run_id)


def _delete_registered(client: MlflowClient, ours: str) -> None:
    """A model that also holds others' versions stays, with those."""
    for version in client.search_model_versions(ours):
        client.delete_model_version(version.name, version.version)
    for model in client.search_registered_models(ours):
        if not model.latest_versions:
            client.delete_registered_model(model.name)


def _delete_on_server(client: MlflowClient, experiment: Experiment, run_id: str) -> None:
    """A server only hides an experiment, so all that can hold text of the data is deleted first."""
    runs, models = list(runs_in(client, experiment.experiment_id, ViewType.ALL)), []
    with _where_supported():
        models = list(client.search_logged_models([experiment.experiment_id]))
    for run in (run for run in runs if ERROR_TAG in run.data.tags):  # an error may quote a question
        if run.info.lifecycle_stage == LifecycleStage.DELETED:
            client.restore_run(run.info.run_id)
        client.delete_tag(run.info.run_id, ERROR_TAG)
    try:
        for model in models:
            get_artifact_repository(model.artifact_location, client.tracking_uri).delete_artifacts()
            with _where_supported():
                client.delete_logged_model(model.model_id)
        for run in runs:
            get_artifact_repository(run.info.artifact_uri, client.tracking_uri).delete_artifacts()
    finally:  # with --force the run goes even so, and its name must come free
        if not experiment.name.endswith(run_id):  # a deleted experiment would block its name
            client.rename_experiment(experiment.experiment_id, f"{experiment.name}-{run_id}")
        client.delete_experiment(experiment.experiment_id)


@contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_unsupported(error):
            raise
