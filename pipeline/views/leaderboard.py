"""The leaderboard as rows, cells and notes."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from pipeline.formatting import csv_cell, duration, setting, visible, without_passwords
from pipeline.store.runs import Run
from pipeline.store.study import read_phases
from pipeline.store.trials import TrialRecord
from trainables.core.reports import is_collapsed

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


def flat_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters get a column each, after `params.`. So do metrics, after `metrics.` only if the name is taken."""
    return (
        {key: value for key, value in row.items() if key not in NESTED}
        | {f"metrics.{name}" if name in row else name: value for name, value in row["metrics"].items()}
        | {f"params.{visible(key)}": value for key, value in row["params"].items()}
    )


def write_csv(rows: Sequence[Mapping[str, Any]], file: TextIO) -> None:
    flat = list(map(flat_row, rows))
    writer = csv.DictWriter(file, list({key: None for row in flat for key in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: csv_cell(value) for key, value in row.items()} for row in flat)


SCORES = ("f1", "em", "avna", "forced_f1", "f1_area")
MOST_TRIALS_NAMED = 10


def trial_notes(trials: Sequence[TrialRecord]) -> Iterable[str]:
    floor = next((trial.metrics["abstain_f1"] for trial in trials if "abstain_f1" in trial.metrics), 0.0)
    if (marked := any(map(_collapsed, trials))) or floor:
        legend = " * marks trials within a point of that, which go by f1_area." if marked else ""
        yield f"Always abstaining scores {floor:.2f} F1.{legend}"
    alike: dict[str, list[int]] = defaultdict(list)
    for trial in trials:
        if trial.error:
            alike[f"{trial.state}: {trial.error.splitlines()[0]}"].append(trial.number)
    for ending, numbers in alike.items():
        named = ", ".join(map(str, sorted(numbers)[:MOST_TRIALS_NAMED]))
        more = f" and {len(numbers) - MOST_TRIALS_NAMED:,} more" if len(numbers) > MOST_TRIALS_NAMED else ""
        yield f"Trial{'s' * (len(numbers) > 1)} {named}{more} {visible(without_passwords(ending))}"


def _collapsed(trial: TrialRecord) -> bool:
    return trial.state == "complete" and trial.phase.rank_by == "f1" and is_collapsed(trial.metrics)


def score_cells(trial: TrialRecord) -> list[str]:
    metrics = trial.metrics
    return [
        trial.state + ("*" if _collapsed(trial) else ""),
        *(f"{metrics[name]:.2f}" if name in metrics else "" for name in SCORES),
        f"{metrics['questions']:.0f}" if "questions" in metrics else "",
        f"{trial.examples / trial.phase.config['examples']:.0%}",
        duration(trial.seconds),
    ]


def param_cells(trial: TrialRecord) -> list[str]:
    return [visible(setting(value)) for value in trial.params.values()]


def result_record(run: Run) -> dict[str, Any]:
    """The winner's leaderboard row, with its model, its test scores and every phase's rows."""
    phases = read_phases(run)
    best = list(phases.values())[-1][0]
    return {
        "run": run.name,
        **trial_row(run, best),
        "test": run.record.test_scores.get(best.key),
        "model": str(run.trial_folder(best.phase.study, best.number).model),
        "trials": leaderboard_rows(run, phases),
    }
