"""Opens a run's study.db, and checks it for damage."""

import sqlite3
from contextlib import closing

import optuna
from sqlalchemy import text
from sqlalchemy.exc import DatabaseError
from sqlalchemy.pool import StaticPool

from pipeline.store.databases import BUSY_SECONDS, connect_to, is_damage, is_intact, is_writable
from pipeline.store.runs import Run, sqlite_uri
from trainables.core.errors import Damaged, InputError, is_disk_full
from trainables.core.storage import publishing

JSON_COLUMNS = {
    "study_user_attributes": "value_json",
    "trial_user_attributes": "value_json",
    "trial_params": "distribution_json",
}


def open_storage(run: Run) -> optuna.storages.RDBStorage:
    """Opens a run's study.db as Optuna's storage, and makes the file for a new run.

    It is checked first, because Optuna would fill in an empty file and misread a damaged one.
    """
    file = run.study_file
    try:
        if not (run.record.studies or file.exists()):
            with publishing(file) as draft:  # A kill must not leave half of the tables.
                draft.with_name(f"{draft.name}-journal").unlink(missing_ok=True)
                optuna.storages.RDBStorage(sqlite_uri(draft)).engine.dispose()
        if not file.exists() or not file.stat().st_size:
            raise _damaged(run, "empty" if file.exists() else "missing")
        return _open_to_write(run) if is_writable(file) else _open_to_read(run)
    except (sqlite3.Error, DatabaseError, UnicodeError) as error:
        if is_disk_full(error):
            raise
        if is_damage(error):
            raise _damaged(run) from error
        cause = str(error).partition("\n")[0]
        raise InputError(f"{file}: cannot be opened ({cause}). Restore it, or pass another --name.") from error


def _open_to_write(run: Run) -> optuna.storages.RDBStorage:
    with closing(connect_to(run.study_file)) as checked:
        _check_database(run, checked)
        storage = optuna.storages.RDBStorage(
            sqlite_uri(run.study_file), engine_kwargs={"connect_args": {"timeout": BUSY_SECONDS}}
        )
    with storage.engine.connect() as connection:
        connection.execute(text("PRAGMA journal_mode=WAL"))  # With this, readers never hold up the driver.
    return storage


def _open_to_read(run: Run) -> optuna.storages.RDBStorage:
    copy = connect_to(run.study_file)
    _check_database(run, copy)
    return optuna.storages.RDBStorage("sqlite://", engine_kwargs={"creator": lambda: copy, "poolclass": StaticPool})


def _check_database(run: Run, connection: sqlite3.Connection) -> None:
    """Raises `Damaged` if the database is corrupt, or lacks a study that run.json names."""
    # SQLite's own check does not look inside a long text, and JSON never holds a zero byte.
    zeroed = (f"SELECT 1 FROM {name} WHERE instr(CAST({x} AS BLOB), x'00')" for name, x in JSON_COLUMNS.items())
    if not is_intact(connection) or any(connection.execute(query).fetchone() for query in zeroed):
        raise _damaged(run)
    named = {*run.record.studies.values(), *([run.record.final.study] if run.record.final else [])}
    named |= {run.record.best_input.rpartition("/")[0]} if run.record.best_input else set()
    if named - {name for (name,) in connection.execute("SELECT study_name FROM studies")}:
        raise _damaged(run, "without some of the run's trials")


def _damaged(run: Run, state: str = "damaged") -> Damaged:
    return Damaged(f"{run.study_file} is {state}. Restore it from a copy, or start again under another --name.")
