"""Connects to MLflow, and tells the user what to do when that fails."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from sqlalchemy import create_engine, make_url
from sqlalchemy.pool import NullPool

from pipeline.notices import notify
from pipeline.store.databases import connect_to, is_damage, is_intact
from pipeline.store.runs import sqlite_uri
from pipeline.store.tracker import PLUGINS, Tracker
from trainables.core.errors import Damaged, is_disk_full
from trainables.core.storage import atomic_write

CONNECT_SECONDS = 10
LONGEST_CAUSE = 200
CREDENTIALS = "Put user and password in the address, or in MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
REMEDIES = {
    "Invalid Host header": "Start the server with --allowed-hosts, naming the host and port of this address.",
    "code 401": CREDENTIALS,
    "UNAUTHENTICATED": CREDENTIALS,
    "code 403": CREDENTIALS,
    "PERMISSION_DENIED": CREDENTIALS,
    "password": "Put the password in the address, or in PGPASSWORD.",
    "No module named 'psycopg": 'Install the driver: pip install ".[postgres]" in Spantune\'s folder.',
    "No module named 'MySQLdb'": "Install a driver, as with pip install pymysql, and write mysql+pymysql://.",
    "No module named": "Install that driver with pip.",
    "sqlite3.DatabaseError": "Move the file away, and a new one is made.",
}
UNSUPPORTED = ("ENDPOINT_NOT_FOUND", "FEATURE_DISABLED", "NOT_IMPLEMENTED", "PERMISSION_DENIED")


def connect(tracker: Tracker) -> MlflowClient:
    """Returns a client for the tracker. A SQLite file is first checked for damage, or made if it is missing."""
    if file := database_file(tracker):
        _make_tables(file)
    elif tracker.scheme in ("postgresql", "mysql", "mssql"):  # MLflow would retry for minutes, and never say why.
        timeout = {"timeout" if tracker.scheme == "mssql" else "connect_timeout": CONNECT_SECONDS}
        create_engine(tracker.uri, poolclass=NullPool, connect_args=timeout).connect().close()
    return MlflowClient(tracker.uri, registry_uri=tracker.uri)


def database_file(tracker: Tracker) -> Path | None:
    """Returns the tracker's SQLite file, or None for any other kind of tracker."""
    return Path(str(make_url(tracker.uri).database)) if tracker.scheme == "sqlite" else None


def explain(tracker: Tracker, error: Exception) -> str:
    """Words an error from the tracker for the user, with a remedy where one is known and without passwords."""
    text = " ".join(tracker.redact(str(error) or type(error).__name__).split())
    if is_disk_full(error):
        return f"{tracker}: the disk is full. Free some."
    if isinstance(error, Damaged):
        return f"{tracker}: {error}"
    if any(sign in text for sign in ("Connection refused", "actively refused", "timed out")):
        return f"{tracker}: nothing answers there. Start it, or check the address."
    if "out-of-date database schema" in text:  # MLflow also says so of tables that are too new.
        return (
            f"{tracker}: another version of MLflow made its tables. If that was an older one, back the database up, "
            "and run `mlflow db upgrade` with this address. Otherwise upgrade MLflow."
        )
    if tracker.scheme in PLUGINS and "unsupported URI" in text:
        return f"{tracker}: MLflow needs a plugin for this address. Install it: pip install {PLUGINS[tracker.scheme]}."
    remedy = next((remedy for sign, remedy in REMEDIES.items() if sign in text), "")
    return f"{tracker}: {text[:LONGEST_CAUSE].rstrip('.')}. {remedy}".rstrip()


def is_unsupported(error: Exception) -> bool:
    """Tells whether the tracker lacks a feature or denies it to this user, so that trying again would not help."""
    if not isinstance(error, MlflowException):
        return isinstance(error, NotImplementedError)
    return error.error_code in UNSUPPORTED or bool(re.search(r"error code (404|405|501)\b|unsupported URI", str(error)))


def _make_tables(file: Path) -> None:
    """Makes MLflow's tables in a new SQLite file, or checks an existing file.

    Making them takes seconds, and a kill or a second process meanwhile would break them for good.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        if file.exists() and file.stat().st_size:
            _check(file)
        else:
            if file.exists():
                notify(f"note: {file} is empty, so it is made again. `spantune ui` fills it with every run.")
            with atomic_write(file) as draft:
                draft.with_name(f"{draft.name}-journal").unlink(missing_ok=True)
                SqlAlchemyStore(sqlite_uri(draft), (file.parent / "artifacts").as_uri()).engine.dispose()


def _check(file: Path) -> None:
    """Raises `Damaged` for a damaged file. It is not replaced, as it may hold notes and experiments of the user's."""
    try:
        with closing(connect_to(file)) as connection:
            if is_intact(connection):
                return
    except (sqlite3.Error, UnicodeError) as error:
        if not is_damage(error):
            raise
    raise Damaged(f"{file.name} is damaged. Restore it from a copy, or move the file away and a new one is made.")
