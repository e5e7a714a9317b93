"""Opens and checks SQLite files that may be damaged, read-only or on a network disk."""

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
NETWORK_DISKS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs", "cifs", "smb", "afs", "fuse.")
"""How the types of the file systems begin that several machines may mount at once."""


def choose_journal(file: Path) -> None:
    """Gives a new database a write-ahead log, with which readers never hold up the writer.

    That log needs memory that they all share. On a network disk a reader may be on another machine, such as a login
    node, so there the database keeps SQLite's rollback journal, which needs only locks.
    """
    import psutil  # It is slow to import, and input errors must be quick.

    kinds = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    if not next((kinds[each] for each in file.resolve().parents if each in kinds), "").startswith(NETWORK_DISKS):
        with closing(_connect(file, "rw")) as connection:
            connection.execute("PRAGMA journal_mode=WAL")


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
        with closing(_connect(readable, "ro" if readable == file else "rw")) as source:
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
    """Copies a database into `folder` with its log or journal, from which SQLite mends what a kill has left."""
    for part in (file, file.with_name(f"{file.name}-wal"), file.with_name(f"{file.name}-journal")):
        if part.exists():
            shutil.copyfile(part, folder / part.name)
    return folder / file.name
