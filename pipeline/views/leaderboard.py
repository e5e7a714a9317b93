"""The leaderboard as rows, cells and notes."""

import csv
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TextIO

from pipeline.formatting import csv_cell, duration, setting, visible, without_passwords
from pipeline.store.runs import Run
from pipeline.store.study import read_phases
from pipeline.store.trials import PhaseInfo, TrialRecord, Trials
from pipeline.store.winner import fold_trials, run_winner, trials_outside_phases
from trainables.core.reports import TRADEOFF, is_collapsed

NESTED = ("params", "metrics")
SCORES = ("f1", "em", "avna", "forced_f1", "f1_area")
COSTS = ("megabytes", "latency_ms")
MOST_TRIALS_NAMED = 10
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


def trial_notes(trials: Sequence[TrialRecord]) -> Iterable[str]:
    """Yields the lines under a phase's table: the score of always abstaining, mixed devices, and errors."""
    floor = next((trial.metrics["abstain_f1"] for trial in trials if "abstain_f1" in trial.metrics), 0.0)
    if (marked := any(map(has_collapsed, trials))) or floor:
        fate = "go by f1_area" if trials[0].phase.is_ranked_by_f1 else "rank last"
        legend = f" * marks trials within a point of that, which {fate}." if marked else ""
        yield f"Always abstaining scores {floor:.2f} F1.{legend}"
    if len(devices := sorted({trial.device for trial in trials if trial.device and not trial.error})) > 1:
        yield f"Trials ran on different devices, which can move a score a little: {visible(' | '.join(devices))}."
    alike: dict[str, list[int]] = defaultdict(list)
    for trial in trials:
        if trial.error:
            alike[f"{trial.state}: {trial.error.splitlines()[0]}"].append(trial.number)
    for ending, numbers in alike.items():
        named = ", ".join(map(str, sorted(numbers)[:MOST_TRIALS_NAMED]))
        more = f" and {len(numbers) - MOST_TRIALS_NAMED:,} more" if len(numbers) > MOST_TRIALS_NAMED else ""
        yield f"Trial{'s' * (len(numbers) > 1)} {named}{more} {visible(without_passwords(ending))}"


def has_collapsed(trial: TrialRecord) -> bool:
    """Says whether a trial is ranked low for scoring no more than always abstaining does."""
    return trial.state == "complete" and trial.phase.rank_by != "f1_area" and is_collapsed(trial.metrics)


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


def result_columns(trials: Sequence[TrialRecord]) -> list[Column]:
    """Returns the columns on how a phase's trials went: their state, their scores and what they cost."""

    def metric(name: str) -> Column:
        return Column(name, [metric_text(name, t.metrics[name]) if name in t.metrics else "" for t in trials])

    rank_by, examples = trials[0].phase.rank_by, trials[0].phase.config.get("examples")
    return [
        Column("state", [state_of(trial) + "*" * has_collapsed(trial) for trial in trials]),
        *map(metric, dict.fromkeys([*SCORES[:3], rank_by, *SCORES[3:]]) if rank_by not in SCORES else SCORES),
        Column("dev size", [f"{t.metrics['questions']:.0f}" if "questions" in t.metrics else "" for t in trials]),
        Column("done", [f"{_share_done(trial, examples):.0%}" if examples else "" for trial in trials]),
        Column("time", [duration(trial.seconds) for trial in trials]),
        *(column for column in map(metric, COSTS) if any(column.cells) and column.name != rank_by),
    ]


def setting_columns(trials: Sequence[TrialRecord]) -> list[Column]:
    """Returns a column for each searched setting. A cell is empty where the setting has no effect in its trial."""
    return [
        Column(key, [visible(setting(trial.params[key])) if key in trial.params else "" for trial in trials])
        for key in trials[0].phase.searched
        if any(key in trial.params for trial in trials)
    ]


def define(shown: Container[str]) -> str:
    """Returns a paragraph that explains those of the metrics that are shown."""
    meanings = "; ".join(f"{name}: {meaning}" for name, meaning in MEANINGS.items() if name in shown)
    return f"Scores are on dev, in percent. {meanings}." if meanings else ""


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


def _share_done(trial: TrialRecord, examples: int) -> float:
    """Returns the share of its examples that a trial has seen. One that filled the time has seen all that it was to."""
    return 1.0 if trial.phase.ends_with_its_time and trial.state == "complete" else trial.examples / examples
