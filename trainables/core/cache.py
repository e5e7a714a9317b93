"""The cache: folders that are made once, under a lock, and made again with a note if they are found damaged."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from trainables.core.checksums import Checksums, Fault, checksums_of, files_in, first_unreadable
from trainables.core.errors import Damaged, InputError, NewerFormat
from trainables.core.storage import atomic_write, remove
from trainables.core.upgrades import CACHE_CHECKSUMS_FORMAT

if TYPE_CHECKING:
    from filelock import BaseFileLock

Result = TypeVar("Result")

CACHE_RECORD = "cache.json"
WAITING_THREADS: set[int] = set()
"""The threads that wait while another process makes a cached folder. They are idle, but not hung."""
_USES: ContextVar[Path | None] = ContextVar("uses", default=None)
_COLLECTED: ContextVar[list[str] | None] = ContextVar("repairs", default=None)


class CacheChecksums(Checksums):
    """The checksums of a cached folder's files."""

    stored_as = CACHE_CHECKSUMS_FORMAT
    file_name = CACHE_RECORD


def cached(folder: Path, build: Callable[[Path], None]) -> Path:
    """Returns `folder`, which `build` fills first if no process has done so yet, or if it is damaged."""
    if uses := _USES.get():
        record_use(folder, uses)
    if cache_fault(folder):
        with _holding_lock(folder):
            if fault := cache_fault(folder):
                if folder.exists():
                    note_repair(f"note: {fault}, so that part of the cache is made again.")
                with atomic_write(folder) as draft:
                    draft.mkdir()
                    build(draft)
                    files = {name: path for name, path in files_in(draft).items() if name != CACHE_RECORD}
                    CacheChecksums(files=checksums_of(files)).write(draft)
    return folder


def recording_uses(uses: Path | None, work: Callable[[], Result]) -> Result:
    """Does the work, and records in the folder `uses` each cached folder that the work asks for."""
    token = _USES.set(uses)
    try:
        return work()
    finally:
        _USES.reset(token)


def record_use(folder: Path, uses: Path) -> None:
    """Notes that a run uses this cached folder, so that the removal of another run leaves the folder."""
    if not (uses / folder.name).exists():
        uses.mkdir(parents=True, exist_ok=True)
        with _holding_lock(folder):  # A removal either sees this, or has ended before the folder is looked for.
            (uses / folder.name).touch()


def cache_fault(folder: Path) -> Fault | None:
    """Returns the missing or damaged file that makes a cached folder unusable, if there is one."""
    try:
        listed = CacheChecksums.read(folder)
    except NewerFormat:
        raise
    except InputError:
        return Fault(folder / CACHE_RECORD, "damaged" if (folder / CACHE_RECORD).exists() else "missing")
    return listed.first_fault(folder) if listed.files else first_unreadable(folder)


def check_cached(folder: Path) -> None:
    """Raises Damaged for a damaged cached folder. It is for a reader that cannot make the folder again.

    A folder that `cached` did not fill passes.
    """
    was_filled = folder.parent.name == "cache" or (folder / CACHE_RECORD).exists()
    if was_filled and (fault := cache_fault(folder)):
        raise Damaged(f"{fault}. Repeat the run's command, which makes it again.")


def discard_if_damaged(folder: Path) -> None:
    """Deletes a cached folder that is damaged, and tells the user that it will be made again."""
    if folder.exists() and cache_fault(folder):
        with _holding_lock(folder):
            if folder.exists() and (fault := cache_fault(folder)):
                note_repair(f"note: {fault}, so that part of the cache is made again.")
                remove(folder)


def lock_of(folder: Path) -> "BaseFileLock":
    """Returns the lock under which a cached folder is made or deleted."""
    from filelock import FileLock  # It is slow to import, and input errors must be quick.

    folder.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.with_name(f".{folder.name}.lock"))


@contextmanager
def _holding_lock(folder: Path) -> Iterator[None]:
    """Holds a cached folder's lock. Until it has the lock, this thread is listed in `WAITING_THREADS`."""
    WAITING_THREADS.add(threading.get_ident())
    try:
        held = lock_of(folder).acquire()
    finally:
        WAITING_THREADS.discard(threading.get_ident())
    with held:
        yield


def note_repair(note: str) -> None:
    """Tells the user that something was made again: in the log, or in a trial's reports while it runs."""
    if (collected := _COLLECTED.get()) is None:
        logging.getLogger("spantune").info("%s", note)
    else:
        collected.append(note)


@contextmanager
def collecting_repairs(notes: list[str]) -> Iterator[None]:
    """Sends the notes on repairs to this list in place of the log, because nobody sees a worker's log."""
    token = _COLLECTED.set(notes)
    try:
        yield
    finally:
        _COLLECTED.reset(token)
