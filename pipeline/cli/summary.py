"""The end of a search: the leaderboard, the winner and what it gained."""

import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from pipeline.cli.tables import print_leaderboard
from pipeline.export.folder import is_exportable
from pipeline.formatting import counted, settings, visible
from pipeline.store.overlap import scored_on
from pipeline.store.runs import Run
from pipeline.store.study import read_phases
from pipeline.store.trials import Trials
from pipeline.store.winner import Winner, run_winner
from pipeline.views.verdict import verdict_lines
from pipeline.views.winner import (
    LABELS,
    describe_model,
    dev_label,
    gain_over_default,
    winner_note,
    winner_notes,
    without_test_score,
)


def print_results(run: Run) -> None:
    """Prints a finished run's leaderboard, its winner, its verdict and the commands to go on with."""
    phases = read_phases(run)
    print_leaderboard(run, phases)
    print()
    best = run_winner(run, phases)
    assert best is not None
    print("\n".join(map(visible, _summary(run, best, phases))))


def _summary(run: Run, best: Winner, phases: Trials) -> Iterator[str]:
    metrics, counts = best.metrics, run.record.data_counts
    title = "Winner on the SAMPLE" if run.record.is_sample else "Winner"
    note = winner_note(best)
    yield f"{title}: {best.name}" + ("" if note else f" ({settings(best.params) or 'defaults'})")
    yield f"  {note or describe_model(best, phases)}"
    questions = round(metrics["questions"]) if best.kind == "average" else counts["dev"]["questions"]
    yield f"  {dev_label(best)}: {_scores(metrics)}, on {counted(questions, 'question')}"
    if "accuracy" in metrics:
        yield f"  Its classifier: {_classification(metrics)}"
    if test := run.record.test_scores.get(best.key):
        whose = "that" if best.kind == "average" else "dev's"
        yield f"  Test, at {whose} threshold: {_scores(test)}, on {counted(counts['test']['questions'], 'question')}"
    else:
        yield f"  {without_test_score(best)}"
    for trials in reversed(list(phases.values())):
        if len(trials) > 1 and not trials[0].phase.is_untrained:
            subject = "Over" if trials[0].key == best.key else f"The best trial of '{trials[0].phase.name}' over"
            yield f"  {subject} the default settings (trial 0), on dev: {gain_over_default(trials)}"
    if floor := metrics["abstain_f1"]:
        yield f"  Over always abstaining ({floor:.2f}): {metrics['f1'] - floor:+.2f} F1 on {scored_on(run, best)}"
    yield from (f"  {note}" for note in winner_notes(best))
    yield f"  Model: {_short(run.trial_folder(best.phase.study, best.number).model)}"
    yield from verdict_lines(run, phases)
    yield from _next_commands(run, best)


def _next_commands(run: Run, best: Winner) -> Iterator[str]:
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


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
