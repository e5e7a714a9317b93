"""Takes a run's experiment and models out of MLflow. Every step can be repeated without harm."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment
from sqlalchemy import make_url

from pipeline.store.tracker import Tracker
from pipeline.tracking.connecting import connect, is_unsupported
from pipeline.tracking.names import RUN_TAG


def delete_records(tracker: Tracker, run_ids: Iterable[str]) -> None:
    if tracker.scheme == "sqlite" and not Path(str(make_url(tracker.uri).database)).exists():
        return
    client = connect(tracker)
    for run_id in run_ids:
        ours = f"tags.`{RUN_TAG}` = '{run_id}'"
        with _where_supported():
            _delete_registered(client, ours)
        for experiment in client.search_experiments(filter_string=ours):
            _delete_experiment(client, experiment, run_id)


def _delete_registered(client: MlflowClient, ours: str) -> None:
    """A model that also holds others' versions stays, with those."""
    for version in client.search_model_versions(ours):
        client.delete_model_version(version.name, version.version)
    for model in client.search_registered_models(ours):
        if not model.latest_versions:
            client.delete_registered_model(model.name)


def _delete_experiment(client: MlflowClient, experiment: Experiment, run_id: str) -> None:
    if not experiment.name.endswith(run_id):  # a deleted experiment would block its name
        client.rename_experiment(experiment.experiment_id, f"{experiment.name}-{run_id}")
    with _where_supported():
        for model in client.search_logged_models([experiment.experiment_id]):
            client.delete_logged_model(model.model_id)
    client.delete_experiment(experiment.experiment_id)


@contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_unsupported(error):
            raise
