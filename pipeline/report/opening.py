"""The top of the report: the verdict, the main figures, the winning settings and the leaderboards."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.formatting import counted, duration, setting
from pipeline.report.panels import Panel, Row, Table, clipped
from pipeline.report.results import PhaseResults, RunResults
from pipeline.store.front import front_of
from pipeline.store.overlap import scored_on
from pipeline.store.trials import STATE_ORDER, TrialRecord, are_all_too_slow
from pipeline.store.verdict import Gain, Verdict
from pipeline.store.winner import Winner, fold_trials
from pipeline.views.front import FRONT_NOTE, FRONT_TITLE, front_columns
from pipeline.views.leaderboard import (
    describe_ranking,
    metric_text,
    result_columns,
    setting_columns,
    state_of,
    trial_notes,
)
from pipeline.views.verdict import Wording, word_verdict
from pipeline.views.winner import (
    describe_model,
    dev_label,
    edge_warnings,
    gain_over_default,
    winner_note,
    winner_notes,
    without_test_score,
)
from trainables.core.reports import is_collapsed
from trainables.core.stage import BUILT_IN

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
        "the untrained reader": verdict.untrained,
        "the best input": verdict.input,
        "the teacher in int8": verdict.speed and verdict.speed.teacher,
        "the best download of that speed": verdict.speed and verdict.speed.download,
        "the defaults (trial 0)": verdict.default,
    }
    for rival, comparison in rivals.items():
        if comparison:
            values = [0.0, comparison.low, comparison.gain, comparison.high]
            width = max(values) - min(values)
            zero, low, gain, high = (10 + 80 * (value - min(values)) / width if width else 50 for value in values)
            yield Gauge(zero, low, gain, high, comparison, rival)


def tiles(results: RunResults) -> Iterator[Tile]:
    """Yields the headline figures: the winner's scores and latency, and what the search took."""
    if best := results.best:
        dev, test = best.metrics, results.run.record.test_scores.get(best.key, {})
        for split, metrics in ((dev_label(best), dev), ("Test", test)):
            if "f1" in metrics:
                others = (
                    f"{label} {metrics[label.lower()]:.2f}" for label in ("EM", "AvNA") if label.lower() in metrics
                )
                yield Tile(f"{split} F1", f"{metrics['f1']:.2f}", ", ".join(others))
        if dev.get("abstain_f1"):
            gain = f"{dev['f1'] - dev['abstain_f1']:+.2f}"
            where = f"on {scored_on(results.run, best)}, where that has {dev['abstain_f1']:.2f} F1"
            yield Tile("Over always abstaining", gain, where)
        if "latency_ms" in dev:
            size = f", {metric_text('megabytes', dev['megabytes'])} MB on disk" if "megabytes" in dev else ""
            yield Tile("Latency", f"{metric_text('latency_ms', dev['latency_ms'])} ms", f"for one question{size}")
    trials = [*results.trials, *fold_trials(results.run, results.by_phase)]
    states = Counter(map(state_of, sorted(trials, key=lambda trial: STATE_ORDER.index(trial.state))))
    yield Tile("Trials", f"{states.total():,}", ", ".join(f"{count:,} {state}" for state, count in states.items()))
    seconds = sum(trial.seconds for trial in trials)
    yield Tile("Compute", duration(seconds), f"{'h:min:s' if round(seconds) >= 3600 else 'min:s'}, all trials added up")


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
    notes = [f"Best of {counted(len(phase.trials), 'trial')}. Over trial 0: {gain_over_default(phase.trials)}."]
    if best.phase.stage in BUILT_IN:  # A user's own stage is code, which a report does not run.
        notes += edge_warnings(best, phase.space)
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


def leaderboard(phase: PhaseResults) -> Panel:
    """Makes the table of a phase's trials, with the same cells as in the terminal."""
    if not phase.trials:
        return Panel(phase.name, None, "This phase has not begun.")
    info = phase.trials[0].phase
    shown = [trial for place, trial in enumerate(phase.trials) if place < MOST_ROWS or trial.number == 0]
    columns = result_columns(shown) + setting_columns(shown)
    rows = [
        Row(
            [str(trial.number), *(column.cells[place] for column in columns)],
            phase.role(trial),
            is_folded=place >= ROWS_UNFOLDED and trial.number != 0,
        )
        for place, trial in enumerate(shown)
    ]
    parents = f", from {' + '.join(info.parents.values())}" if info.parents else ""
    notes = [f"Ranked by {describe_ranking(info)}{parents}."]
    if info.stage == "pretrain":
        notes.append("The scores are the probe's: a short finetune of a copy, the same for every trial.")
    if len(rows) < len(phase.trials):
        notes.append(f"The best {MOST_ROWS} of {len(phase.trials):,}, and trial 0: the leaderboard command has all.")
    remarks = list(trial_notes(phase.trials))
    notes += (clipped(note, LONGEST_NOTE) for note in remarks[:MOST_NOTES])
    if len(remarks) > MOST_NOTES:
        notes.append(f"And {counted(len(remarks) - MOST_NOTES, 'other error')}.")
    headers = ["trial", *(column.name for column in columns)]
    return Panel(phase.name, Table(headers, rows, word_columns=(0, 1)), "\n".join(notes), is_wide=True)
