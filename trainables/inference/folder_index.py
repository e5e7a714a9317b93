"""The search index of a folder of documents, which SQLite's FTS5 keeps in the user's cache."""

import json
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from trainables.batching.ranking import Passage, cut_into_passages, search_terms
from trainables.core.checksums import SETTLED_SECONDS, fingerprint
from trainables.core.errors import InputError, printable
from trainables.documents.document import Document, Unreadable
from trainables.documents.listing import Listing, list_documents
from trainables.documents.reading import KNOWN, read_document
from trainables.inference.model_folders import download_cache
from trainables.inference.progress import showing_work

Result = TypeVar("Result")
LOGGER = logging.getLogger("spantune")

INDEX_VERSION = 2
"""Raise this when a file would give other text, passages or terms. Each index is then made again."""
SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS source (version INTEGER, path BLOB UNIQUE);
CREATE TABLE IF NOT EXISTS files (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB UNIQUE, stamp TEXT, is_read INTEGER, warning TEXT
);
CREATE TABLE IF NOT EXISTS texts (file INTEGER PRIMARY KEY, page_starts TEXT, text TEXT);
CREATE VIRTUAL TABLE IF NOT EXISTS passages USING fts5(terms, start UNINDEXED, end UNINDEXED, tokenize = ascii);
"""
PASSAGES_A_FILE = 2**20
"""A passage's row id is its file's id times this, plus its place in the file."""
FILES_AT_ONCE = 50
"""How many files are read between two commits, which is the most work that an interruption loses."""
LOCK_SECONDS = 60
MOST_TERMS = 64
"""The most words of a question that are searched for. They are its last ones, as a long question asks at its end."""
DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_READONLY_DBMOVED")
"""SQLite's names for a file that is damaged or was deleted while it was open."""


class _Entry(NamedTuple):
    """One file as the index holds it. A file that gives no text has no document, and the cause as its warning."""

    name: str
    stamp: str
    document: Document | None
    warning: str


class FolderIndex:
    """Finds the passages of a folder's documents that match a question best, by BM25.

    The text stays on disk until a question needs it. Threads may share an index, and processes its file.
    """

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self._encoding = path, encoding
        self.count = 0
        """The number of documents that were read, or 0 while the folder cannot be found."""
        self._file = download_cache() / "documents" / f"{fingerprint([INDEX_VERSION, str(path), encoding])}.sqlite"
        self._lock, self._refreshing = threading.RLock(), threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._in_use = WeakValueDictionary[int, Document]()
        self._reported: set[tuple[str, str]] = set()

    def refresh(self, progress: bool = False) -> None:
        """Reads the files that are new or changed, forgets those that are gone, and names those that give no text."""
        with self._refreshing:
            try:
                listing = list_documents(self.path)
            except InputError:
                self.count = 0  # The index stays, as a disk may come back.
                raise
            stored = self._repairing(lambda: self._update(listing, progress))
            self.count = sum(is_read for _, is_read, _ in stored.values())
            warnings = {name: f"not read: {cause}" for name, cause in listing.skipped.items()}
            for name, (_, is_read, warning) in stored.items():
                if warning:
                    warnings[name] = warning if is_read else f"not read: {warning}"
            self._report(warnings)
        if not self.count:
            raise InputError(f"{printable(str(self.path))}: holds no document with text. Name {KNOWN} files.")

    def search(self, question: str, count: int | None) -> tuple[list[Passage], dict[int, Document]]:
        """Returns the `count` best passages, or all of them for None, and the documents that they are from."""
        return self._repairing(lambda: self._search(question, count), self.refresh)

    def _search(self, question: str, count: int | None) -> tuple[list[Passage], dict[int, Document]]:
        query = " OR ".join(f'"{term}"' for term in search_terms(question)[-MOST_TERMS:])
        select = "SELECT rowid, start, end FROM passages"
        with self._transaction() as db:
            rows = []
            if count is not None and query:
                rows = db.execute(f"{select}(?) ORDER BY bm25(passages), rowid LIMIT ?", (query, count)).fetchall()
            if count is None or len(rows) < count:  # A passage may answer without sharing a word.
                rows = list(dict.fromkeys([*rows, *db.execute(f"{select} LIMIT ?", (count or -1,))]))[:count]
            documents = {file: self._document(db, file) for file in {row // PASSAGES_A_FILE for row, _, _ in rows}}
        places = ((row // PASSAGES_A_FILE, start, end) for row, start, end in rows)
        return [Passage(file, start, documents[file].text[start:end]) for file, start, end in places], documents

    def _document(self, db: sqlite3.Connection, file: int) -> Document:
        """Loads a document, unless an earlier question still holds it."""
        if (document := self._in_use.get(file)) is None:
            query = "SELECT name, text, page_starts FROM files JOIN texts ON file = id WHERE id = ?"
            name, text, page_starts = db.execute(query, (file,)).fetchone()
            self._in_use[file] = document = Document(os.fsdecode(name), text, tuple(json.loads(page_starts)))
        return document

    def _update(self, listing: Listing, progress: bool) -> dict[str, tuple[str, bool, str]]:
        """Brings the index up to the listing, and returns each file's stamp, whether it was read, and its warning."""
        with self._transaction() as db:
            rows = db.execute("SELECT name, stamp, is_read, warning FROM files").fetchall()
        stored = {os.fsdecode(name): (stamp, bool(is_read), warning) for name, stamp, is_read, warning in rows}
        if gone := stored.keys() - listing.files.keys():
            with self._transaction("IMMEDIATE") as db:
                for name in gone:
                    _forget(db, name)
                    del stored[name]
        stamps = {name: _stamp(status) for name, status in listing.files.items()}
        changed = [name for name, stamp in stamps.items() if not stamp or stamp != stored.get(name, [""])[0]]
        has_old_words = bool(gone) or any(stored[name][1] for name in changed if name in stored)
        with showing_work("Reading", len(changed), "file", progress) as advance:
            entries = (self._read(listing.root, name, stamps[name]) for name in changed)
            while some := list(islice(entries, FILES_AT_ONCE)):
                with self._transaction("IMMEDIATE") as db:
                    for entry in some:
                        _store(db, entry)
                        stored[entry.name] = entry.stamp, entry.document is not None, entry.warning
                advance(len(some) / len(changed))
        if has_old_words:  # FTS5 keeps the words of deleted rows until its parts are merged.
            with self._transaction("IMMEDIATE") as db:
                db.execute("INSERT INTO passages (passages) VALUES ('optimize')")
        return stored

    def _read(self, root: Path, name: str, stamp: str) -> _Entry:
        try:
            return _Entry(name, stamp, *read_document(root / name, name, self._encoding))
        except Unreadable as error:
            is_passing = isinstance(error.__cause__, OSError)  # A disk's fault may end with no change to the file.
            return _Entry(name, "" if is_passing else stamp, None, str(error))

    def _report(self, warnings: dict[str, str]) -> None:
        """Logs each warning with all the files that have it, once for as long as it holds."""
        names_by_warning: dict[str, list[str]] = {}
        for name, warning in sorted(warnings.items() - self._reported):
            names_by_warning.setdefault(warning, []).append(name)
        self._reported = set(warnings.items())
        for warning, names in names_by_warning.items():
            LOGGER.warning("%s: %s.", ", ".join(map(repr, names)), warning)

    @contextmanager
    def _transaction(self, kind: str = "") -> Iterator[sqlite3.Connection]:
        with self._lock:
            self._connection = self._connection or self._connect()
            with self._connection as db:
                db.execute(f"BEGIN {kind}")
                yield db

    def _connect(self) -> sqlite3.Connection:
        file: Path | str = self._file
        try:
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)  # The index holds the documents' text.
            if not self._file.exists():
                _remove_orphans(self._file.parent)
            self._file.touch(0o600)
        except OSError as error:
            LOGGER.warning("the index is not kept (%s). Set SPANTUNE_CACHE to a folder that can be written.", error)
            file = ":memory:"
        db = sqlite3.connect(file, LOCK_SECONDS, isolation_level=None, check_same_thread=False)
        with ExitStack() as on_failure:
            on_failure.callback(db.close)
            db.executescript(SCHEMA)
            db.execute("INSERT OR IGNORE INTO source VALUES (?, ?)", (INDEX_VERSION, os.fsencode(self.path)))
            on_failure.pop_all()
        return db

    def _repairing(self, work: Callable[[], Result], refill: Callable[[], None] = lambda: None) -> Result:
        """Does the work. If the index's file is damaged or was deleted meanwhile, it does so again with a new one."""
        try:
            return work()
        except sqlite3.DatabaseError as error:
            if not _is_damage(error):
                raise
        with self._lock:
            if self._connection:
                self._connection.close()  # Windows deletes no file that is open.
            self._connection = None
            self._in_use.clear()
            with suppress(FileNotFoundError, NotADirectoryError):
                self._file.unlink()
        refill()
        return work()


def _stamp(status: os.stat_result) -> str:
    """Returns what changes when a file does, or "" if the file is so new that a change might not show."""
    if abs(time.time() - status.st_mtime) < SETTLED_SECONDS:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(DAMAGE) or str(error).startswith("no such table")


def _forget(db: sqlite3.Connection, name: str) -> None:
    for (file,) in db.execute("SELECT id FROM files WHERE name = ?", (os.fsencode(name),)).fetchall():
        first = file * PASSAGES_A_FILE
        db.execute("DELETE FROM passages WHERE rowid >= ? AND rowid < ?", (first, first + PASSAGES_A_FILE))
        db.execute("DELETE FROM texts WHERE file = ?", (file,))
        db.execute("DELETE FROM files WHERE id = ?", (file,))


def _store(db: sqlite3.Connection, entry: _Entry) -> None:
    _forget(db, entry.name)
    row = os.fsencode(entry.name), entry.stamp, entry.document is not None, entry.warning
    file = db.execute("INSERT INTO files VALUES (NULL, ?, ?, ?, ?)", row).lastrowid or 0
    if document := entry.document:
        db.execute("INSERT INTO texts VALUES (?, ?, ?)", (file, json.dumps(document.page_starts), document.text))
        passages = enumerate(cut_into_passages(document.text), file * PASSAGES_A_FILE)
        db.executemany(
            "INSERT INTO passages (rowid, terms, start, end) VALUES (?, ?, ?, ?)",
            ((number, " ".join(stems), start, end) for number, (start, end, stems) in passages),
        )


def _remove_orphans(indexes: Path) -> None:
    """Deletes the indexes of earlier versions and of folders that are gone, so that no text outlives its folder."""
    for file in indexes.glob("*.sqlite"):
        with suppress(sqlite3.Error, OSError):
            with closing(sqlite3.connect(file, timeout=0)) as db:
                sources = db.execute("SELECT version, path FROM source").fetchall()
            if any(version < INDEX_VERSION or not Path(os.fsdecode(path)).exists() for version, path in sources):
                file.unlink()
