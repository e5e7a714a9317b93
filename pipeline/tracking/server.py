"""Runs MLflow's UI as a child process on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from pipeline.errors import SearchFailed
from pipeline.notices import notify
from trainables.core.errors import InputError

HOST = "127.0.0.1"


def check_port(port: int) -> None:
    """Raises an `InputError` if the UI could not listen on this port."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"port {port} cannot be used ({os.strerror(error.errno or 0)}). Choose another with --port."
        ) from error


def serve(tracking_uri: str, artifacts: Path, port: int, when_ready: Callable[[str], None]) -> None:
    """Runs MLflow's UI until it is interrupted or fails, and calls `when_ready` with its address once it answers."""
    # It gets one worker and no job runner, as the defaults start over a dozen processes that a leaderboard never uses.
    command = [sys.executable, "-P", "-m", "uvicorn", "--factory", "pipeline.tracking.app:create_app"]
    command += ["--app-dir", str(Path(__file__).parents[2]), "--host", HOST, "--port", str(port), "--workers", "1"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment["MLFLOW_DEFAULT_ARTIFACT_ROOT"] = artifacts.as_uri()
    environment["MLFLOW_BACKEND_STORE_URI"] = tracking_uri  # A command line would show its password to all.
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            notify("Starting MLflow's UI. Ctrl-C stops it.")
            while server.poll() is None and not is_answering(port):
                time.sleep(0.2)
            if server.poll() is None:
                when_ready(f"http://{HOST}:{port}")
            server.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()
        log.seek(0)
        raise SearchFailed(f"MLflow's server stopped:\n{log.read()[-2000:]}")


def is_answering(port: int) -> bool:
    """Tells whether an MLflow server on this port of loopback passes its health check."""
    connection = HTTPConnection(HOST, port, timeout=2)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
