"""The leaderboard as JSON rows and as CSV."""

import csv
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord

NESTED = ("params", "metrics")


def trial_row(run: Run, trial: TrialRecord) -> dict[str, Any]:
    return {
        "phase": trial.phase.name,
        "trial": trial.number,
        "state": trial.state,
        "params": trial.params,
        "metrics": trial.metrics,
        "examples": trial.examples,
        "seconds": trial.seconds,
        "mlflow_run_id": trial.mlflow_run_id,
        "data": run.record.data_label,
        "error": trial.error.partition("\n")[0] or None,
    }


def leaderboard_rows(run: Run, phases: Mapping[str, Sequence[TrialRecord]]) -> list[dict[str, Any]]:
    return [trial_row(run, trial) for trials in phases.values() for trial in trials]


def write_csv(rows: Sequence[Mapping[str, Any]], file: TextIO) -> None:
    """Parameters and metrics get a column each; the parameters' names begin with `params.`."""
    flat = [
        {key: value for key, value in row.items() if key not in NESTED}
        | row["metrics"]
        | {f"params.{key}": value for key, value in row["params"].items()}
        for row in rows
    ]
    writer = csv.DictWriter(file, list({key: None for row in flat for key in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows(flat)
