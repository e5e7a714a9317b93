"""Starts and finds the processes that can be killed. All of them descend from this one, and no other is touched."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from pipeline.store.runs import Home
from pipeline.store.tracker import Tracker
from pipeline.tracking.app import is_answering
from pipeline.tracking.connecting import connect

PR_SET_CHILD_SUBREAPER = 36
SECONDS_TO_END, SECONDS_TO_START = 10, 180
START_MARK = "=== started\n"


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant that outlives its own, so that it can still be counted."""
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("this benchmark needs Linux's PR_SET_CHILD_SUBREAPER")


def start(arguments: list[str], log: Path, **environment: str) -> subprocess.Popen[bytes]:
    """Starts `python -m` with these arguments in a session of its own, and adds its output to the log."""
    with log.open("ab") as file:
        file.write(START_MARK.encode())
        file.flush()
        command, settings = [sys.executable, "-m", *arguments], os.environ | environment
        return subprocess.Popen(command, stdout=file, stderr=file, env=settings, start_new_session=True)


def busy_workers(driver: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """Returns the driver's Ray workers that hold a trial, by process id."""
    found = []
    with suppress(psutil.Error):
        found = [each for each in psutil.Process(driver.pid).children(recursive=True) if _is_worker(each)]
    return sorted(found, key=lambda each: each.pid)


def _is_worker(process: psutil.Process) -> bool:
    return " ".join(process.cmdline()).startswith("ray::StageTrainable")


class TrackingServer:
    """A real `mlflow server` on loopback, which can be killed and started again on the same port."""

    def __init__(self, folder: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as server:
            self._port = server.getsockname()[1]
        self._folder, self.address = folder, f"http://127.0.0.1:{self._port}"
        connect(Tracker(Home(folder).tracking_uri))  # makes the tables, which MLflow cannot do across a kill
        self.start()

    def start(self) -> None:
        """Starts the server without waiting for it to answer."""
        command = ["mlflow", "server", "--host=127.0.0.1", f"--port={self._port}", "--workers=1"]
        command += [f"--backend-store-uri={Home(self._folder).tracking_uri}", f"--artifacts-destination={self._folder}"]
        self.process = start(command, self._folder / "server.log", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")

    def kill(self) -> None:
        """Ends all of the server's processes with SIGKILL."""
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def answers(self) -> bool:
        """Tells whether the server answers now."""
        return is_answering(self._port)

    def wait(self) -> None:
        """Waits until the server answers, and raises if it does not start."""
        deadline = time.monotonic() + SECONDS_TO_START
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"MLflow's server did not start; see {self._folder / 'server.log'}")
            time.sleep(0.2)


def end_leftovers(server: TrackingServer) -> int:
    """Kills and counts the processes that outlive their driver by SECONDS_TO_END. The tracking server is spared."""

    def is_left(process: psutil.Process) -> bool:
        with suppress(psutil.Error, ProcessLookupError):
            return os.getpgid(process.pid) != server.process.pid and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + SECONDS_TO_END
    while (left := list(filter(is_left, psutil.Process().children(recursive=True)))) and time.monotonic() < deadline:
        time.sleep(0.1)
    for process in left:
        with suppress(psutil.Error):
            print(f"left over: {' '.join(process.cmdline())[:200]}", file=sys.stderr)
            process.kill()
    return len(left)
