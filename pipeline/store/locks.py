"""Two kinds of lock that are built from `filelock`'s exclusive one. The system releases each when its process dies."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

SECONDS_BETWEEN_TRIES = 0.02
GATE, READERS = ".gate.lock", ".reader-*.lock"
SILENT_SECONDS = 0.5
"""How long a lock is awaited without a word. This outlasts another reader's passage through the gate."""


@contextmanager
def trying_lock(path: Path, tries: int) -> Iterator[bool]:
    """Tries to lock an existing file or folder, and yields whether it could. It writes nothing.

    It raises OSError where that cannot be locked at all, as on some network disks, or a folder on Windows.
    """
    from filelock import lock_descriptor  # It is slow to import, and input errors must be quick.

    # NFS locks a file only if it is open for writing.
    descriptor = os.open(path, os.O_RDWR if path.is_file() and os.access(path, os.W_OK) else os.O_RDONLY)
    try:
        for attempt in range(tries):
            time.sleep(SECONDS_BETWEEN_TRIES if attempt else 0)
            if is_locked := lock_descriptor(descriptor, blocking=False):
                break
        yield is_locked
    finally:
        os.close(descriptor)


def lock_shared(folder: Path, on_wait: Callable[[], None]) -> ExitStack:
    """Locks a folder for one of any number of readers, until the returned stack is closed.

    Each reader locks a file of its own, and passes a gate to do so. `filelock.ReadWriteLock` is not used, because it is
    an SQLite file, which suits neither a cluster's network disk nor a full one.
    """
    with ExitStack() as stack:
        if os.access(folder, os.W_OK):
            own = folder / READERS.replace("*", uuid.uuid4().hex)
            stack.callback(own.unlink, missing_ok=True)
            with _acquire(folder / GATE, on_wait):
                stack.enter_context(_acquire(own, on_wait))
        return stack.pop_all()


def lock_exclusive(folder: Path, on_wait: Callable[[], None]) -> ExitStack:
    """Shuts a folder's gate until the returned stack is closed, and waits for the readers that have passed it.

    Like `lock_shared`, it locks nothing in a folder that is missing or read-only.
    """
    with ExitStack() as stack:
        if os.access(folder, os.W_OK):
            stack.enter_context(_acquire(folder / GATE, on_wait))
            for reader in folder.glob(READERS):
                with _acquire(reader, on_wait):
                    reader.unlink(missing_ok=True)  # A reader that was killed has left its file.
        return stack.pop_all()


def _acquire(file: Path, on_wait: Callable[[], None]) -> AbstractContextManager[object]:
    from filelock import FileLock, Timeout

    lock = FileLock(file, mode=0o666)  # Several users may share the folder.
    try:
        return lock.acquire(timeout=SILENT_SECONDS)
    except Timeout:
        on_wait()
        return lock.acquire()
