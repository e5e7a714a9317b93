"""What the terminal, MLflow, the report and the Python API all show of a run."""
