"""The leaderboard as JSON rows and as CSV."""

import csv
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from pipeline.display.escaping import csv_cell, visible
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
    """Parameters get a column each, after `params.`. So do metrics, after `metrics.` only if the name is taken."""
    flat = [
        {key: value for key, value in row.items() if key not in NESTED}
        | {f"metrics.{name}" if name in row else name: value for name, value in row["metrics"].items()}
        | {f"params.{visible(key)}": value for key, value in row["params"].items()}
        for row in rows
    ]
    writer = csv.DictWriter(file, list({key: None for row in flat for key in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: csv_cell(value) for key, value in row.items()} for row in flat)
