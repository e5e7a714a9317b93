"""The end of a search: the leaderboard, the winner and what it gained."""

import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.display.escaping import visible
from pipeline.display.messages import settings
from pipeline.display.rows import leaderboard_rows, trial_row
from pipeline.display.tables import print_leaderboard
from pipeline.display.verdict import verdict_lines
from pipeline.export.winner import is_exportable
from pipeline.store.runs import Run
from pipeline.store.study import read_phases
from pipeline.store.trials import TrialRecord

MOSTLY_ABSTAINS_BELOW = 50.0
NO_TEST_SCORE = "No test score. The dev figures chose the winner and its threshold, so they lean high."
LABELS = {"f1": "F1", "em": "EM", "avna": "AvNA", "forced_f1": "forced_f1", "f1_area": "f1_area"}


def print_results(run: Run) -> None:
    phases = read_phases(run)
    print_leaderboard(run, phases)
    print()
    print("\n".join(map(visible, _summary(run, list(phases.values())))))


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


def winner_notes(best: TrialRecord) -> Iterator[str]:
    """What its scores alone do not tell."""
    metrics = best.metrics
    if metrics.get("a", 100.0) < MOSTLY_ABSTAINS_BELOW:
        yield f"It mostly abstains: it answers {metrics['a']:.0f}% of the answerable questions."
    if best.is_cut_short:
        yield f"--hours cut it short, at {best.examples:,} of {best.config['examples']:,} examples."
    if metrics.get("kept_examples", best.examples) < best.examples:
        yield f"Its weights are those at {metrics['kept_examples']:,.0f} examples, which beat the last."
    if metrics.get("cut_questions"):
        yield f"{metrics['cut_questions']:.0f} dev questions were cut to question_length tokens."
    if lost := metrics.get("answers_out_of_focus"):
        yield f"{lost:.0f} dev answers lie outside the sentences that it reads. A higher focus_length reads more."


def _summary(run: Run, phases: Sequence[Sequence[TrialRecord]]) -> Iterator[str]:
    best = phases[-1][0]
    metrics = best.metrics
    title = "Winner on the SAMPLE" if run.record.is_sample else "Winner"
    yield f"{title}: {best.name} ({settings(best.params) or 'defaults'})"
    yield f"  Dev: {_scores(metrics)}"
    if "accuracy" in metrics:
        yield f"  Its classifier: {_classification(metrics)}"
    if test := run.record.test_scores.get(best.key):
        yield f"  Test, at dev's threshold: {_scores(test)}"
    else:
        yield f"  {NO_TEST_SCORE}"
    for trials in reversed(phases):
        if len(trials) > 1:
            yield f"  Over {trials[0].phase.name}'s trial 0: {gain_over_default(trials)}"
    if floor := metrics["abstain_f1"]:
        yield f"  Over always abstaining ({floor:.2f}): {metrics['f1'] - floor:+.2f} F1"
    yield from (f"  {note}" for note in winner_notes(best))
    yield f"  Model: {_short(run.trial_folder(best.phase.study, best.number).model)}"
    yield from verdict_lines(run, phases)
    yield from _next_commands(run, best)


def _next_commands(run: Run, best: TrialRecord) -> Iterator[str]:
    commands = {"Open the leaderboard": ["ui", run.name], "Write the report": ["report", run.name]}
    if is_exportable(best.phase.stage):
        commands["Export the winner"] = ["export", run.name, f"{run.name}-model"]
    program = ["spantune"] if Path(sys.argv[0]).name == "spantune" else [_short(Path(sys.executable)), "-m", "pipeline"]
    for purpose, arguments in commands.items():
        yield f"{purpose}: {shlex.join([*program, *arguments, '--home', _short(run.home.path)])}"


def _scores(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{label} {metrics[name]:.2f}" for name, label in LABELS.items() if name in metrics)


def _classification(metrics: Mapping[str, float]) -> str:
    classes = (
        f"{name} precision {metrics[f'{name}_precision']:.2f}, recall {metrics[f'{name}_recall']:.2f}"
        for name in ("answerable", "unanswerable")
        if f"{name}_precision" in metrics
    )
    return "; ".join([f"accuracy {metrics['accuracy']:.2f}", *classes])


def gain_over_default(trials: Sequence[TrialRecord]) -> str:
    best, default = trials[0], next(trial for trial in trials if trial.number == 0)
    if default is best:
        return "no gain, the defaults won"
    if default.state != "complete":
        return f"not known, trial 0 {default.state}"
    shared = (name for name in ("f1", "forced_f1", "f1_area") if name in best.metrics and name in default.metrics)
    return ", ".join(f"{best.metrics[name] - default.metrics[name]:+.2f} {LABELS[name]}" for name in shared)


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
