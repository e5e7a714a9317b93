"""The leaderboard's rows, for JSON and CSV, and the names and formats of its metrics."""

import csv
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple, TextIO

from pipeline.formatting import csv_cell, visible
from pipeline.store.runs import Run
from pipeline.store.study import read_phases
from pipeline.store.trials import PhaseInfo, TrialRecord, Trials
from pipeline.store.winner import fold_trials, run_winner, trials_outside_phases
from trainables.core.reports import TRADEOFF

NESTED = ("params", "metrics")
SCORES = ("f1", "em", "avna", "forced_f1", "f1_area")
COSTS = ("megabytes", "latency_ms")
MEANINGS = {
    "f1": "overlap with an accepted answer",
    "em": "exact matches",
    "avna": "right on whether to answer at all",
    "forced_f1": "F1 on the answerable questions when made to answer",
    "f1_area": "mean F1 over every threshold for abstaining",
    TRADEOFF: "F1, plus 2 for each doubling of the teacher's speed",
    "megabytes": "the saved model's size",
    "latency_ms": "milliseconds to answer one question",
}


class Column(NamedTuple):
    """One column of a leaderboard, with a cell for each trial."""

    name: str
    cells: list[str]


def trial_groups(run: Run, phases: Trials) -> list[Sequence[TrialRecord]]:
    """Returns the trials of each phase that has any, then the folds, and then each trial that belongs to no phase."""
    groups = [*phases.values(), fold_trials(run, phases), *([trial] for trial in trials_outside_phases(run, phases))]
    return [trials for trials in groups if trials]


def trial_row(run: Run, trial: TrialRecord) -> dict[str, Any]:
    """Returns a trial as `leaderboard --json` gives it."""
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
        "device": trial.device or None,
    }


def leaderboard_rows(run: Run, phases: Trials) -> list[dict[str, Any]]:
    """Returns the rows of all trials, phase by phase and best first."""
    return [trial_row(run, trial) for trials in trial_groups(run, phases) for trial in trials]


def flat_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """Gives each parameter a column after `params.`, and each metric one, after `metrics.` if its name is taken."""
    return (
        {key: value for key, value in row.items() if key not in NESTED}
        | {f"metrics.{name}" if name in row else name: value for name, value in row["metrics"].items()}
        | {f"params.{visible(key)}": value for key, value in row["params"].items()}
    )


def write_csv(rows: Sequence[Mapping[str, Any]], file: TextIO) -> None:
    """Writes leaderboard rows as CSV that a spreadsheet reads as text and numbers."""
    flat = list(map(flat_row, rows))
    writer = csv.DictWriter(file, list({key: None for row in flat for key in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: csv_cell(value) for key, value in row.items()} for row in flat)


def state_of(trial: TrialRecord) -> str:
    """Returns a trial's state as screens show it. In JSON a paused trial is `running`."""
    return "paused" if trial.is_paused else trial.state


def describe_ranking(info: PhaseInfo) -> str:
    """Says what ranks a phase's trials."""
    return f"the lowest {info.rank_by}" if info.minimizes else info.rank_by


def metric_text(name: str, value: float) -> str:
    """Rounds a metric to the digits that matter for it."""
    if name in COSTS:
        return f"{value:.0f}" if value >= 100 else f"{value:.1f}"
    return f"{value:.2f}" if name in SCORES or abs(value) >= 10 else f"{value:.4g}"


def define(shown: Container[str]) -> str:
    """Returns a paragraph that explains those of the metrics that are shown."""
    meanings = "; ".join(f"{name}: {meaning}" for name, meaning in MEANINGS.items() if name in shown)
    return f"Scores are in percent. {meanings}." if meanings else ""


def result_record(run: Run) -> dict[str, Any]:
    """Returns the winner's leaderboard row, with its model, its test scores and every phase's rows."""
    phases = read_phases(run)
    best = run_winner(run, phases)
    assert best is not None
    return {
        "run": run.name,
        **trial_row(run, best),
        "test": run.record.test_scores.get(best.key),
        "model": str(run.trial_folder(best.phase.study, best.number).model),
        "trials": leaderboard_rows(run, phases),
    }
