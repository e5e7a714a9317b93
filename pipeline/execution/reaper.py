"""A small process that outlives the driver, even a killed one, to end what is left of its Ray and clear its folder.

Ray's agents would otherwise stay for a minute, and a worker could write beside the one that takes over its trial. It
runs as a script, and imports nothing of ours.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

MOST_ROUNDS, SECONDS_BETWEEN_ROUNDS = 100, 0.1


@contextmanager
def reaped(scratch: Path) -> Iterator[None]:
    """Starts the reaper of the Ray in this folder.

    It acts when its input ends, which comes however this process ends.
    """
    command = [sys.executable, "-P", __file__, str(scratch)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True):
        yield


def _belongs(process: psutil.Process, scratch: str) -> bool:
    """Tells whether a process is of the Ray in this folder. One that has renamed itself is known by its open logs."""
    command = " ".join(process.cmdline())
    if command.startswith("ray::"):
        return any(file.path.startswith(f"{scratch}/") for file in process.open_files())
    return "/ray/" in command and f"{scratch}/" in command


def _kill_all(scratch: str) -> int:
    killed = 0
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError, SystemError):  # On macOS, psutil 7.2.2 raises the last for some processes.
            if _belongs(process, scratch):
                process.kill()
                killed += 1
    return killed


if __name__ == "__main__":
    sys.stdin.read()
    quiet_rounds = 0
    for _ in range(MOST_ROUNDS):
        quiet_rounds = 0 if _kill_all(sys.argv[1]) else quiet_rounds + 1
        if quiet_rounds > 1:  # A process that was just being started shows a moment later.
            break
        time.sleep(SECONDS_BETWEEN_ROUNDS)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
