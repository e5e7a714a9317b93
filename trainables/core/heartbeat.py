"""A sign of life from a trial that is computing between two reports."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from trainables.core.stage import TrialFolder

SECONDS_BETWEEN_BEATS = 5
BUSY_SHARE = 0.05
"""Of one core. A Ray worker that only waits uses about a hundredth."""


def last_beat(folder: TrialFolder) -> float | None:
    """By the storage's clock, so only a change of it says anything."""
    try:
        return _file_of(folder).stat().st_mtime
    except OSError:
        return None


@contextmanager
def beating(folder: TrialFolder) -> Iterator[None]:
    """Touches a file while this process or its children compute, which a driver on any node can see."""
    file, stage, before = _file_of(folder), threading.get_ident(), None

    def beat() -> None:
        nonlocal before
        now = _cpu_seconds()
        if before is None or abs(now - before) > BUSY_SHARE * SECONDS_BETWEEN_BEATS or _waits_for_a_lock(stage):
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


def _file_of(folder: TrialFolder) -> Path:
    return folder.path / ".heartbeat"


def _cpu_seconds() -> float:
    total, this = 0.0, psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.Error):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def _waits_for_a_lock(thread: int) -> bool:
    """Another trial is then filling the cache for this one, and is watched itself."""
    frames = traceback.walk_stack(sys._current_frames()[thread])
    return any(frame.f_globals.get("__name__", "").startswith("filelock.") for frame, _ in frames)
