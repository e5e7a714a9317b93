"""MLflow's own web application, with one script added to its page."""

import os
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path


def create_app() -> Callable[..., object]:
    """Returns MLflow's web application with a script added to its page. Uvicorn calls this in the child process.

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

    script = files("pipeline.tracking").joinpath("leaderboard.js").read_text(encoding="utf-8")
    index = Path(str(flask_app.static_folder), "index.html").read_text(encoding="utf-8")
    page = index.replace("<head>", f"<head><script>{script}</script>", 1)

    def serve_page() -> HTMLResponse:
        return HTMLResponse(page, headers={"Cache-Control": "no-cache"})

    app.router.routes.insert(0, APIRoute("/", serve_page))
    return app
