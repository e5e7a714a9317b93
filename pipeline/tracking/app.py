"""MLflow's own web application, with one script added to its page.

MLflow keeps a table's columns in the browser's storage, which only a script of the same origin can fill. Its saved
views hold only until the page is reloaded.
"""

import os
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from mlflow.server import app as flask_app
from mlflow.server.constants import ARTIFACT_ROOT_ENV_VAR, BACKEND_STORE_URI_ENV_VAR
from mlflow.server.handlers import initialize_backend_stores


def create_app() -> FastAPI:
    """For uvicorn. It takes its store from the environment, as `mlflow server` does."""
    os.environ[BACKEND_STORE_URI_ENV_VAR] = os.environ["MLFLOW_BACKEND_STORE_URI"]
    os.environ[ARTIFACT_ROOT_ENV_VAR] = os.environ["MLFLOW_DEFAULT_ARTIFACT_ROOT"]
    initialize_backend_stores()

    from mlflow.server.fastapi_app import app  # it reads those settings as it is imported

    script = files("pipeline.tracking").joinpath("leaderboard.js").read_text(encoding="utf-8")
    index = Path(str(flask_app.static_folder), "index.html").read_text(encoding="utf-8")
    page = index.replace("<head>", f"<head><script>{script}</script>", 1)

    def serve_page(_: Request) -> HTMLResponse:
        return HTMLResponse(page, headers={"Cache-Control": "no-cache"})

    app.router.routes.insert(0, APIRoute("/", serve_page))
    return app
