"""Kills the processes of real searches and damages their files, and counts what that cost."""

import os

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # read as MLflow is imported
