"""Mirrors runs to MLflow, and serves MLflow's UI with a page of the home's winners."""

import os

# These are set here, before any module of this package imports MLflow or starts its server.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_LOGGING_LEVEL="ERROR",
    # MLflow's own retries take minutes, and can make a run twice. The mirror looks at what arrived, then repeats.
    MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
    MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true",
    MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false",
)
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
