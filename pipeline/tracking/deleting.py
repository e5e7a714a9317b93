"""Deletes a run's experiment and models from MLflow. Every step can be repeated without harm."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, LifecycleStage, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy import ColumnElement, Connection, MetaData, Table, create_engine, delete, exists, select
from sqlalchemy.pool import NullPool

from pipeline.store.databases import connect_to
from pipeline.store.tracker import Tracker
from pipeline.tracking.connecting import connect, database_file, is_unsupported
from pipeline.tracking.descriptions import BEFORE_WINNER
from pipeline.tracking.experiment import ERROR_TAG, restored_experiments, runs_in
from pipeline.tracking.view import RUN_TAG
from trainables.core.storage import remove


def delete_records(tracker: Tracker, run_ids: Iterable[str]) -> None:
    """Deletes the experiments and registered models of the runs with these ids.

    Without a server, the artifacts are left to the caller: in a home that was copied, MLflow names the original's.
    """
    if (file := database_file(tracker)) and not file.exists():
        return
    client = connect(tracker)
    for run_id in run_ids:
        with _ignoring_unsupported():
            _delete_registered(client, run_id)
        for experiment in restored_experiments(client, run_id):
            if tracker.is_local:
                client.delete_experiment(experiment.experiment_id)
                _purge_experiment(tracker, experiment.experiment_id)
            else:
                _delete_on_server(client, experiment, run_id)


def _delete_registered(client: MlflowClient, run_id: str) -> None:
    """Deletes a run's model versions. A registered model goes too, unless it also holds others' versions."""
    ours = f"tags.`{RUN_TAG}` = '{run_id}'"
    for version in client.search_model_versions(ours):
        client.delete_model_version(version.name, version.version)
    for model in client.search_registered_models(ours):
        if not model.latest_versions:
            client.delete_registered_model(model.name)
        elif BEFORE_WINNER in (model.description or ""):  # The rest tells of the run's data and settings.
            client.update_registered_model(model.name, model.description.partition(BEFORE_WINNER)[0])


def _delete_on_server(client: MlflowClient, experiment: Experiment, run_id: str) -> None:
    """Deletes all that can hold text of the data, and then the experiment, which a server only hides."""
    runs, models = list(runs_in(client, experiment.experiment_id, ViewType.ALL)), []
    with _ignoring_unsupported():
        models = list(client.search_logged_models([experiment.experiment_id]))
    for run in (run for run in runs if ERROR_TAG in run.data.tags):  # An error may quote a question.
        if run.info.lifecycle_stage == LifecycleStage.DELETED:
            client.restore_run(run.info.run_id)
        client.delete_tag(run.info.run_id, ERROR_TAG)
    try:
        for model in models:
            _delete_files(client, model.artifact_location)
            with _ignoring_unsupported():
                client.delete_logged_model(model.model_id)
        for run in runs:
            _delete_files(client, run.info.artifact_uri)
    finally:  # With --force the run goes even after a failure, and its name must come free.
        if not experiment.name.endswith(run_id):  # A deleted experiment would block its name.
            client.rename_experiment(experiment.experiment_id, f"{experiment.name}-{run_id}")
        client.delete_experiment(experiment.experiment_id)


def _delete_files(client: MlflowClient, location: str) -> None:
    """Deletes artifacts, and raises if they stay. Some stores, such as Databricks', do nothing and report no error."""
    store = get_artifact_repository(location, client.tracking_uri)
    store.delete_artifacts()
    if store.list_artifacts():
        raise OSError("it does not let MLflow delete the run's files. Have its owner purge the deleted experiment")


@contextmanager
def _ignoring_unsupported() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_unsupported(error):
            raise


def _purge_experiment(tracker: Tracker, experiment_id: str) -> None:
    """Erases a deleted experiment from a database or folder, where MLflow's client can only hide it.

    Its artifacts are left to the caller.
    """
    if tracker.scheme == "file":
        remove(Path(local_file_uri_to_path(tracker.uri), ".trash", experiment_id))
        return
    with create_engine(tracker.uri, poolclass=NullPool).begin() as connection:
        schema = MetaData()
        schema.reflect(connection)
        experiments, runs, inputs, tags = map(
            schema.tables.__getitem__, ("experiments", "runs", "inputs", "input_tags")
        )
        # No foreign key ties a run's inputs and outputs to it.
        ours = select(runs.c.run_uuid).where(runs.c.experiment_id == int(experiment_id))
        is_ours = inputs.c.source_id.in_(ours) | inputs.c.destination_id.in_(ours)
        connection.execute(delete(tags).where(tags.c.input_uuid.in_(select(inputs.c.input_uuid).where(is_ours))))
        connection.execute(delete(inputs).where(is_ours))
        _delete_rows(connection, experiments, experiments.c.experiment_id == int(experiment_id))


def compact(tracker: Tracker) -> None:
    """Rewrites a SQLite file, whose free pages and log still hold the text of deleted rows."""
    if (file := database_file(tracker)) and file.exists():
        with closing(connect_to(file)) as connection:
            connection.execute("VACUUM")
            is_blocked, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if is_blocked:
                raise sqlite3.OperationalError("another program keeps reading it, so its log cannot be emptied")


def _delete_rows(connection: Connection, table: Table, chosen: ColumnElement[bool]) -> None:
    """Deletes the chosen rows, after all rows that refer to them. It follows foreign keys, so MLflow may add tables."""
    for other in table.metadata.tables.values():
        for key in other.foreign_key_constraints:
            if key.referred_table is table and other is not table and key.ondelete != "SET NULL":
                matches = (each.parent == each.column for each in key.elements)
                _delete_rows(connection, other, exists().where(chosen, *matches).correlate(other))
    connection.execute(delete(table).where(chosen))
