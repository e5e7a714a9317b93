"""Erases what MLflow only hides, where its store is within reach. MLflow's client has no call for that."""

import sqlite3
from contextlib import closing
from pathlib import Path

from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy import ColumnElement, Connection, MetaData, Table, create_engine, delete, exists, select
from sqlalchemy.pool import NullPool

from pipeline.store.databases import connect_to
from pipeline.store.tracker import Tracker
from pipeline.tracking.connecting import database_file
from trainables.core.storage import remove


def purge_experiment(tracker: Tracker, experiment_id: str) -> None:
    """Erases a deleted experiment with all that belongs to it. Its artifacts are left to the caller."""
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
    """The rows that refer to them go first. Those are found by the foreign keys, so MLflow may add tables."""
    for other in table.metadata.tables.values():
        for key in other.foreign_key_constraints:
            if key.referred_table is table and other is not table and key.ondelete != "SET NULL":
                matches = (each.parent == each.column for each in key.elements)
                _delete_rows(connection, other, exists().where(chosen, *matches).correlate(other))
    connection.execute(delete(table).where(chosen))
