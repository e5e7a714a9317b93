"""Outlives a driver, even a killed one, and then ends what is left of its private Ray and clears its folder.

Ray's agents would otherwise stay for a minute, and a worker could write beside the one that takes over its trial.
It runs as a script, on the standard library alone.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MOST_ROUNDS, SECONDS_BETWEEN_ROUNDS = 100, 0.1


@contextmanager
def reaped(scratch: Path) -> Iterator[None]:
    """The reaper waits for the end of its input, which comes however this process ends."""
    command = [sys.executable, "-I", "-S", __file__, str(scratch)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True):
        yield


def _belongs(process: Path, scratch: str) -> bool:
    """A process that has renamed itself is known by the logs that it has open."""
    command = (process / "cmdline").read_text(errors="replace")
    if command.startswith("ray::"):
        return any(str(file.readlink()).startswith(f"{scratch}/") for file in (process / "fd").iterdir())
    return "/ray/" in command and f"{scratch}/" in command


def _kill_all(scratch: str) -> int:
    killed = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if _belongs(process, scratch):
                os.kill(int(process.name), signal.SIGKILL)
                killed += 1
    return killed


if __name__ == "__main__":
    sys.stdin.read()
    quiet_rounds = 0
    for _ in range(MOST_ROUNDS):
        quiet_rounds = 0 if _kill_all(sys.argv[1]) else quiet_rounds + 1
        if quiet_rounds > 1:  # one that was just being started shows a moment later
            break
        time.sleep(SECONDS_BETWEEN_ROUNDS)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
