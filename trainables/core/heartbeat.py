"""A heartbeat, by which a trial that is computing between two reports is told from one that hangs."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

import psutil

from trainables.core.cache import WAITING_THREADS
from trainables.core.stage import TrialFolder

SECONDS_BETWEEN_BEATS = 5
BUSY_SHARE = 0.05
"""The share of one core from which a trial counts as computing. An idle Ray worker uses about a hundredth."""


def last_beat(folder: TrialFolder) -> float | None:
    """Returns the time of a trial's last heartbeat. It is by the storage's clock, so only a change means anything."""
    try:
        return folder.heartbeat.stat().st_mtime
    except OSError:
        return None


@contextmanager
def beating(folder: TrialFolder, only_new_children: bool = False) -> Iterator[None]:
    """Keeps touching a file that a driver on any node can see, while this process or its children compute.

    Waiting for the cache counts too: another trial is then filling it for this one, and is watched itself. With
    `only_new_children`, the child processes that are there already do not count.
    """
    file, stage, before = folder.heartbeat, threading.get_ident(), None
    others = set(psutil.Process().children()) if only_new_children else set()

    def beat() -> None:
        nonlocal before
        now = _cpu_seconds(others)
        if before is None or abs(now - before) > BUSY_SHARE * SECONDS_BETWEEN_BEATS or stage in WAITING_THREADS:
            with suppress(OSError):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.touch()
        before = now

    try:
        with repeating(beat, SECONDS_BETWEEN_BEATS, threading.Event()):
            yield
    finally:
        if before is not None:
            with suppress(OSError):
                file.unlink()


@contextmanager
def repeating(work: Callable[[], None], seconds: float, done: threading.Event) -> Iterator[None]:
    """Does the work in a thread, every so many seconds. On leaving it sets `done`, and waits for that thread."""

    def repeat() -> None:
        while not done.wait(seconds):
            work()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _cpu_seconds(others: Collection[psutil.Process]) -> float:
    """Returns the CPU time of this process and of all below it, without the `others` and what is below them."""
    total, this = 0.0, psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.Error):
            if not (others and any(each in others for each in (process, *process.parents()))):
                times = process.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
    return total
