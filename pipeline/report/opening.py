"""The top of the report: the verdict, the winner beside its baselines, its settings and the leaderboards."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.formatting import counted, duration, setting
from pipeline.report.panels import Panel, Row, Table, clipped
from pipeline.report.results import PhaseResults, RunResults
from pipeline.store.front import front_of
from pipeline.store.trials import STATE_ORDER, TrialRecord, are_all_too_slow
from pipeline.store.verdict import Gain, Verdict
from pipeline.store.winner import Winner, final_trial, fold_trials, rescored
from pipeline.views.baselines import Contender, contenders
from pipeline.views.front import FRONT_NOTE, FRONT_TITLE, front_columns
from pipeline.views.leaderboard import metric_text, state_of
from pipeline.views.ranges import edge_warnings
from pipeline.views.trial_table import CRASHED, TrialTable, trial_tables
from pipeline.views.verdict import Wording, word_verdict
from pipeline.views.winner import (
    describe_model,
    gain_over_default,
    winner_note,
    winner_notes,
    without_test_score,
)
from trainables.core.reports import is_collapsed
from trainables.core.stage import BUILT_IN
from trainables.datasets.dataset import ALL_LABELS

SPLITS = {
    "dev": "The winner was chosen on dev, so its score there leans high.",
    ALL_LABELS: "Train and dev are cross-validated: each question was answered by a model that had not learned it.",
    "test": "Test had no part in the choice, so it is the best guide to new questions.",
}
"""What to know of each split that a model can be scored on. A later one is the more telling."""
LONGEST_ERROR = 300
ROWS_UNFOLDED, MOST_ROWS = 10, 300
MOST_NOTES, LONGEST_NOTE = 6, 300


class Tile(NamedTuple):
    """One headline figure, with a line of detail."""

    label: str
    value: str
    detail: str


class Gauge(NamedTuple):
    """A gain and its interval, as places in percent along a line that also holds zero."""

    zero: float
    low: float
    gain: float
    high: float
    comparison: Gain
    rival: str


def verdict_wording(results: RunResults) -> Wording:
    """Words the verdict, or says why the run has none."""
    if results.verdict:
        alone = Wording("nothing to compare", "Only the defaults were trained. A search tries others.")
        return word_verdict(results.run, results.by_phase) or alone
    unfinished = "The run is under way, or was stopped: the same command goes on with it."
    if results.best:
        return Wording("no verdict yet", f"{unfinished} This page shows the best trial so far, {results.best.name}.")
    *earlier, last = results.phases
    stuck = next((phase for phase in earlier if not phase.best and not are_all_too_slow(phase.trials)), last)
    if not stuck.trials or any(trial.state == "running" for trial in stuck.trials):
        return Wording("no winner yet", f"No trial of '{stuck.name}' is complete. {unfinished}")
    causes = [f"{t.name} {t.state}: {clipped(t.error.splitlines()[0], LONGEST_ERROR)}" for t in stuck.trials if t.error]
    retry = "Once the cause is mended, the same command tries again."
    return Wording("no winner", f"No trial of '{stuck.name}' finished. {retry}", causes[:1])


def gauges(verdict: Verdict) -> Iterator[Gauge]:
    """Yields a gauge for each rival that the verdict compares the winner with."""
    rivals = {
        "the downloaded model": verdict.untrained,
        "the model that it builds on": verdict.input,
        "the teacher": verdict.speed and verdict.speed.teacher,
        "the best download that is fast enough": verdict.speed and verdict.speed.download,
        "the default settings (trial 0)": verdict.default,
    }
    for rival, comparison in rivals.items():
        if comparison:
            values = [0.0, comparison.low, comparison.gain, comparison.high]
            width = max(values) - min(values)
            zero, low, gain, high = (10 + 80 * (value - min(values)) / width if width else 50 for value in values)
            yield Gauge(zero, low, gain, high, comparison, rival)


def tiles(results: RunResults) -> Iterator[Tile]:
    """Yields the headline figures: the F1 of the winner and of its baseline, its latency, and what the search took."""
    if best := results.best:
        dev = best.metrics
        yield from _f1_tiles(results, best)
        if "latency_ms" in dev:
            size = f", {metric_text('megabytes', dev['megabytes'])} MB on disk" if "megabytes" in dev else ""
            yield Tile("Latency", f"{metric_text('latency_ms', dev['latency_ms'])} ms", f"for one question{size}")
    trials = [*results.trials, *fold_trials(results.run, results.by_phase)]
    states = Counter(map(state_of, sorted(trials, key=lambda trial: STATE_ORDER.index(trial.state))))
    yield Tile("Trials", f"{states.total():,}", ", ".join(f"{count:,} {state}" for state, count in states.items()))
    seconds = sum(trial.seconds for trial in trials)
    yield Tile("Compute", duration(seconds), f"{'h:min:s' if round(seconds) >= 3600 else 'min:s'}, all trials added up")


def _f1_tiles(results: RunResults, best: Winner) -> Iterator[Tile]:
    """Yields the winner's F1 on its most telling split, and that of the first baseline which was scored there too."""
    winner, *baselines = contenders(results.run, results.by_phase, best)
    split = max(winner.f1, key=list(SPLITS).index)
    metrics = results.run.record.test_scores[best.key] if split == "test" else best.metrics
    if split == ALL_LABELS and (average := final_trial(results.run, results.by_phase)):
        metrics = rescored(results.run, best, average).metrics  # A download's own metrics are on dev alone.
    others = (f"{label} {metrics[label.lower()]:.2f}" for label in ("EM", "AvNA") if label.lower() in metrics)
    yield Tile(winner.role, f"{winner.f1[split]:.2f} F1", f"on {split}\n{', '.join(others)}".strip())
    if baseline := next((each for each in baselines if split in each.f1), None):
        yield Tile(baseline.role, f"{baseline.f1[split]:.2f} F1", f"on {split}")


def baselines_table(results: RunResults, best: Winner) -> Iterator[Panel]:
    """Yields the table of the winner and its baselines, with a column for each split. A winner alone gets none."""
    models = contenders(results.run, results.by_phase, best)
    splits = [split for split in SPLITS if split in models[0].f1]
    is_timed = models[0].latency_ms is not None

    def cells(model: Contender) -> list[str]:
        scores = (f"{model.f1[split]:.2f}" if split in model.f1 else "" for split in splits)
        latency = metric_text("latency_ms", model.latency_ms) if model.latency_ms else ""
        return [model.role, model.name, *scores, *[latency] * is_timed]

    if len(models) > 1:
        rows = [Row(cells(model), "" if at else "winner") for at, model in enumerate(models)]
        note = " ".join(SPLITS[split] for split in splits)
        headers = ["", "Model", *(f"F1 on {split}" for split in splits), *["Latency in ms"] * is_timed]
        yield Panel("The winner and its baselines", Table(headers, rows, word_columns=(0, 1)), note)


def notes_on(results: RunResults, best: Winner) -> Iterator[str]:
    """Yields what a reader should know about the winner, beginning with what it is."""
    yield winner_note(best) or describe_model(best, results.by_phase)
    if best.phase.stage == "pretrain":
        yield "This run only pretrains. Its scores are those of the probe, a short finetune of a copy."
    if best.key not in results.run.record.test_scores:
        yield without_test_score(best)
    if best.metrics.get("abstain_f1") and is_collapsed(best.metrics):
        yield "It is not a point above always abstaining, so its F1 says little. f1_area tells such trials apart."
    yield from winner_notes(best)
    members = [trial for trial in results.trials if trial.name in best.phase.parents.values()]
    if best.phase.stage == "ensemble" and members:
        strongest = max(members, key=lambda trial: trial.metrics["f1"])
        yield f"Its best member from this run, {strongest.name}, has {strongest.metrics['f1']:.2f} dev F1 alone."


def settings_table(phase: PhaseResults, best: TrialRecord) -> Panel:
    """Makes the table of the settings of a phase's best trial, beside the defaults if there was a search."""
    if len(phase.trials) == 1:
        rows = [Row([_label(best, key), setting(value)]) for key, value in best.params.items()]
        return Panel(f"Settings of {best.name}", Table(["Setting", "Value"], rows))
    rows = [Row([_label(best, key), setting(x), setting(best.phase.config[key])]) for key, x in best.params.items()]
    notes = [f"Best of {counted(len(phase.trials), 'trial')}. Over trial 0, on dev: {gain_over_default(phase.trials)}."]
    if best.phase.stage in BUILT_IN:  # A user's own stage is code, which a report does not run.
        notes += edge_warnings(phase.trials, phase.space)
    return Panel(f"Settings of {best.name}", Table(["Setting", "Chosen", "Default"], rows), " ".join(notes))


def _label(trial: TrialRecord, key: str) -> str:
    """Labels a setting. An ensemble's `weights_2` also gets the name of its input `members_2`."""
    member = trial.phase.parents.get(key.replace("weights_", "members_")) if trial.phase.stage == "ensemble" else None
    return f"{key} ({member})" if member else key


def front_table(results: RunResults) -> Iterator[Panel]:
    """Yields the table of the front of F1 against latency, if the run trades the one for the other."""
    if front := front_of(results.by_phase):
        columns, winner = front_columns(front), results.best and results.best.key
        rows = [
            Row([column.cells[at] for column in columns], "winner" if trial.key == winner else "complete")
            for at, trial in enumerate(front)
        ]
        yield Panel(FRONT_TITLE, Table([each.name for each in columns], rows, (0, 1)), FRONT_NOTE, is_wide=True)


def leaderboards(results: RunResults) -> Iterator[Panel]:
    """Yields the table of each phase, the last one first, with the same cells as in the terminal."""
    for phase in reversed(results.phases):
        if not phase.trials:
            yield Panel(phase.name, None, "This phase has not begun.")
    yield from map(_leaderboard, reversed(trial_tables(results.run, results.by_phase)))


def _leaderboard(board: TrialTable) -> Panel:
    def is_kept(place: int, trial: TrialRecord, most: int) -> bool:
        return place < most or trial.number == 0 or board.has_won(trial)

    def style(trial: TrialRecord) -> str:
        if board.has_won(trial) or trial.state in CRASHED:
            return "winner" if board.has_won(trial) else "crashed"
        return "default" if trial.number == 0 and board.has_defaults else trial.state

    shown = [trial for place, trial in enumerate(board.rows) if is_kept(place, trial, MOST_ROWS)]
    columns = board.result_columns(shown) + board.setting_columns(shown)
    rows = [
        Row(
            [str(trial.number), *(column.cells[place] for column in columns)],
            style(trial),
            is_folded=not is_kept(place, trial, ROWS_UNFOLDED),
        )
        for place, trial in enumerate(shown)
    ]
    errors = list(board.errors())
    notes = [clipped(error, LONGEST_NOTE) for error in errors[:MOST_NOTES]]
    if len(errors) > MOST_NOTES:
        notes.append(f"And {counted(len(errors) - MOST_NOTES, 'other error')}.")
    if len(rows) < len(board.trials):
        notes.append(f"The best {MOST_ROWS} of {len(board.trials):,}, and trial 0: the leaderboard command has all.")
    table = Table(["trial", *(column.name for column in columns)], rows, word_columns=(0, 1))
    return Panel(f"{board.title}: {board.basis}", table, "\n".join([*notes, *board.explanations()]), is_wide=True)
