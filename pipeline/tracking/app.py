"""MLflow's UI: the child process that serves it on loopback, and the web application that this process runs."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from pipeline.errors import SearchFailed
from pipeline.notices import notify
from pipeline.store.runs import Home
from trainables.core.errors import InputError

HOST = "127.0.0.1"
WINNERS = "winners"
"""The path of the page of winners."""
HOME_VARIABLE = "_SPANTUNE_UI_HOME"
"""Tells the child process which home to serve. It is not for users to set."""


def check_port(port: int) -> None:
    """Raises an `InputError` if the UI could not listen on this port."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"port {port} cannot be used ({os.strerror(error.errno or 0)}). Choose another with --port."
        ) from error


def serve(tracking_uri: str, home: Path, port: int, when_ready: Callable[[str], None]) -> None:
    """Runs MLflow's UI until it is interrupted or fails, and calls `when_ready` with its address once it answers."""
    # It gets one worker and no job runner, as the defaults start over a dozen processes that a leaderboard never uses.
    command = [sys.executable, "-P", "-m", "uvicorn", "--factory", "pipeline.tracking.app:create_app"]
    command += ["--app-dir", str(Path(__file__).parents[2]), "--host", HOST, "--port", str(port), "--workers", "1"]
    environment = os.environ | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_DEFAULT_ARTIFACT_ROOT": (home / "artifacts").as_uri(),
        HOME_VARIABLE: str(home),
        "MLFLOW_BACKEND_STORE_URI": tracking_uri,  # A command line would show its password to all.
    }
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            notify("Starting MLflow's UI. Ctrl-C stops it.")
            while server.poll() is None and not is_answering(port):
                time.sleep(0.2)
            if server.poll() is None:
                when_ready(f"http://{HOST}:{port}")
            server.wait()
        finally:
            server.terminate()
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


def create_app() -> Callable[..., object]:
    """Returns MLflow's web application with our pages, and a script in its own. Uvicorn calls this in the child.

    The store comes from the environment, as it does for `mlflow server`. The script sets the leaderboard's columns:
    MLflow keeps those in the browser's storage, which only a script of the same origin can fill, and its saved views
    hold only until the page is reloaded.
    """
    from fastapi.responses import HTMLResponse  # These are slow, and `check_port` must be quick.
    from fastapi.routing import APIRoute
    from mlflow.server import app as flask_app
    from mlflow.server.constants import ARTIFACT_ROOT_ENV_VAR, BACKEND_STORE_URI_ENV_VAR
    from mlflow.server.handlers import initialize_backend_stores

    os.environ[BACKEND_STORE_URI_ENV_VAR] = os.environ["MLFLOW_BACKEND_STORE_URI"]
    os.environ[ARTIFACT_ROOT_ENV_VAR] = os.environ["MLFLOW_DEFAULT_ARTIFACT_ROOT"]
    initialize_backend_stores()

    from mlflow.server.fastapi_app import app  # It reads those settings as it is imported.

    from pipeline.tracking.pages import HomePages

    script = Path(__file__).with_name("leaderboard.js").read_text(encoding="utf-8")
    index = Path(str(flask_app.static_folder), "index.html").read_text(encoding="utf-8")
    page = index.replace("<head>", f"<head><script>{script}</script>", 1)

    def serve_page() -> HTMLResponse:
        return HTMLResponse(page, headers={"Cache-Control": "no-cache"})

    pages = HomePages(Home(Path(os.environ[HOME_VARIABLE])), os.environ[BACKEND_STORE_URI_ENV_VAR])
    app.router.routes[:0] = [
        APIRoute("/", serve_page),
        APIRoute(f"/{WINNERS}", pages.winners),
        APIRoute("/report", pages.report),
    ]
    return app
