"""The MLflow mirror, and its UI."""

import os

# Here, so that it is in place before any module of this package imports MLflow or starts its server.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_LOGGING_LEVEL="ERROR",
)
