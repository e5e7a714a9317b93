"""A sign of life from a trial that is computing between two reports."""

import sys
import threading
import traceback
from collections.abc import Iterator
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
    file, done, stage = _file_of(folder), threading.Event(), threading.get_ident()

    def beat() -> None:
        before = None
        while not done.wait(SECONDS_BETWEEN_BEATS):
            now = _cpu_seconds()
            if before is None or abs(now - before) > BUSY_SHARE * SECONDS_BETWEEN_BEATS or _waits_for_a_lock(stage):
                with suppress(OSError):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.touch()
            before = now
        if before is not None:
            with suppress(OSError):
                file.unlink()

    thread = threading.Thread(target=beat, daemon=True)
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
