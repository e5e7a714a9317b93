"""Runs one command for a limited time, and leaves none of its processes behind, as they would hold the GPU.

The command's parent is this file as a script. It adopts orphans, so its descendants are just the command's processes.
It ends them when its input ends, which also happens if the benchmark itself is killed.
"""

import ctypes
import select
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36
SECONDS_TO_LEAVE, SECONDS_TO_FOLLOW, SECONDS_TO_END = 8, 3, 15
"""The time to end that is given to the command, then to the processes that it started, and to both together."""
SIGNAL_BASE = 128
SECONDS_BETWEEN_SAMPLES = 2
LONGEST_SECONDS = 24 * 3600


def run_within(
    seconds: float, command: Sequence[str], environment: Mapping[str, str], output: Path, errors: Path
) -> int | None:
    """Runs a command, and returns its exit status, or None if the time ran out.

    Ending its processes takes up to SECONDS_TO_END more.
    """
    with output.open("wb") as out, errors.open("wb") as err:
        supervisor = subprocess.Popen(
            [sys.executable, "-P", __file__, *command],
            stdin=subprocess.PIPE,
            stdout=out,
            stderr=err,
            env=environment,
            start_new_session=True,
        )
    try:
        return supervisor.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(subprocess.TimeoutExpired):  # a process that is stuck in a driver cannot be killed
            supervisor.communicate(timeout=SECONDS_TO_END)


@dataclass(frozen=True)
class Usage:
    """How a command ended, how long it took, and the peak memory of all its processes."""

    status: int | None
    seconds: float
    gigabytes: float


def run_measured(command: Sequence[str], environment: Mapping[str, str], output: Path, errors: Path) -> Usage:
    """Runs a command as `run_within` does, for up to a day, and measures it."""
    from trainables.core.heartbeat import repeating  # As a script, this file may not find the package.

    sizes, start = [0], time.monotonic()
    with repeating(lambda: sizes.append(_bytes_of_children()), SECONDS_BETWEEN_SAMPLES, threading.Event()):
        status = run_within(LONGEST_SECONDS, command, environment, output, errors)
    return Usage(status, time.monotonic() - start, max(sizes) / 1e9)


def _bytes_of_children() -> int:
    """Sums the proportional set sizes of all descendants, which counts the libraries that workers share once."""
    total = 0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += child.memory_full_info().pss
    return total


def _supervise(command: Sequence[str]) -> int:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    while process.poll() is None and not select.select([sys.stdin], [], [], 0.1)[0]:
        pass
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_LEAVE)
    process.kill()
    # A search's own reaper needs a moment to clear Ray's folder.
    psutil.wait_procs(psutil.Process().children(recursive=True), SECONDS_TO_FOLLOW)
    while left := psutil.Process().children(recursive=True):
        for each in left:
            with suppress(psutil.Error):
                each.kill()
        psutil.wait_procs(left, 1)
    status = process.wait()
    return status if status >= 0 else SIGNAL_BASE - status


if __name__ == "__main__":
    sys.exit(_supervise(sys.argv[1:]))
