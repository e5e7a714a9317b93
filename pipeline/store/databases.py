"""Opens and checks SQLite files that may be damaged or read-only."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

BUSY_SECONDS = 60
DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
"""The codes of SQLite's errors that mean damage. The last is what a missing table gives."""


def is_writable(file: Path) -> bool:
    """Tells whether SQLite can write to a file. It keeps its journal beside the file, so the folder counts too."""
    return os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)


def connect_to(file: Path) -> sqlite3.Connection:
    """Connects to a file, and never makes one. A read-only file is copied into memory, where it also refuses writes."""
    if is_writable(file):
        return _connect(file, "rw")
    memory = sqlite3.connect(":memory:", check_same_thread=False)
    with tempfile.TemporaryDirectory() as scratch:
        # Even a reader needs this index of the log, and cannot make one here.
        readable = file if file.with_name(f"{file.name}-shm").exists() else _copied(file, Path(scratch))
        with closing(_connect(readable, "ro")) as source:
            source.backup(memory)
    memory.execute("PRAGMA query_only=ON")
    return memory


def is_intact(connection: sqlite3.Connection) -> bool:
    """Tells whether a database passes SQLite's integrity check."""
    return connection.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)


def is_damage(error: Exception) -> bool:
    """Tells whether an error from SQLite means that the file is damaged.

    A `UnicodeError` does: SQLite quotes a damaged table's name in its message, which Python may then fail to decode.
    """
    return isinstance(error, UnicodeError) or getattr(error, "sqlite_errorcode", 0) & 0xFF in DAMAGE_CODES


def _connect(file: Path, mode: str) -> sqlite3.Connection:
    # For a Windows share, `as_uri` would name a host, which SQLite refuses.
    return sqlite3.connect(f"file:{quote(bytes(file), safe='')}?mode={mode}", BUSY_SECONDS, uri=True)


def _copied(file: Path, folder: Path) -> Path:
    """Copies a database into `folder` with its log, which holds the last writes of a process that was killed."""
    for part in (file, file.with_name(f"{file.name}-wal")):
        if part.exists():
            shutil.copyfile(part, folder / part.name)
    return folder / file.name
