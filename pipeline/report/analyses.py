"""The report's section on the winner: its scores, and how they vary with threshold, confidence, length and cost.

The tables of scores and the chart of latency come from the recorded metrics, so they need neither model nor data.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from pipeline.formatting import counted
from pipeline.report.panels import (
    COLOURS,
    DASHED,
    DOTTED,
    Key,
    Panel,
    Row,
    Table,
    abstaining_line,
    chart,
    evenly_chosen,
)
from pipeline.report.results import DevAnswers, RunResults
from pipeline.store.front import LATENCY, pareto_front, timed
from pipeline.store.overlap import scored_on
from pipeline.store.trials import TrialRecord
from pipeline.store.winner import Winner, best_untrained, rescored
from pipeline.views.leaderboard import metric_text
from trainables.datasets.examples import Split
from trainables.scoring.calibration import RIGHT_FROM_F1
from trainables.scoring.confidence import ConfidenceFigures
from trainables.scoring.metrics import NEVER, summarise
from trainables.scoring.spans import Scores

THRESHOLD_TITLE, LENGTH_TITLE = "F1 against threshold", "F1 and EM by context length"
PRECISION_TITLE, CALIBRATION_TITLE = "Precision against coverage", "Calibration"
ANSWER_TITLES = (THRESHOLD_TITLE, PRECISION_TITLE, CALIBRATION_TITLE, LENGTH_TITLE)
"""The panels that the page lists as missing if the winner's answers cannot be read."""

MEANINGS = {
    "F1": "Overlap with an accepted answer",
    "EM": "Exact matches",
    "AvNA": "Right on whether to answer",
    "A": "Answerable ones it answered",
    "NA": "Unanswerable ones it left alone",
    "F1_A": "F1 on answerable ones it answered",
    "EM_A": "EM on those",
    "forced_f1": "F1 on answerable ones, made to answer",
    "f1_area": "Mean F1 over every threshold",
}
FEWEST_TO_SMOOTH = 5
"""How many evaluations a smoothed A or NA needs. With fewer, the moving average is mostly the first of them."""
ALL_ANSWERABLE = "Every dev question has an answer, so there is no NA and no decision to abstain."

MOST_POINTS = 200
WHAT_IS_RIGHT = f"An answer is right if its F1 is at least {100 * RIGHT_FROM_F1:.0f}."

THRESHOLD_STEPS = 160
THRESHOLD_LABEL = "threshold in log-odds (higher abstains more)"

MOST_LENGTH_GROUPS, FEWEST_QUESTIONS_A_GROUP = 5, 20
TAIL_SHARE = 0.03
"""The share of the longest contexts that gets its own group, because a model runs out of room there."""
LONGEST_MEAN_WORD = 14
"""If words average more characters than this, the script is taken to put no spaces between them."""

LATENCY_TITLE = "F1 against latency"
LOG_SCALE_FROM = 10
"""Latency is drawn on a log scale if the slowest trial takes over this many times as long as the fastest."""


def score_table(results: RunResults, best: Winner) -> Panel:
    """Makes the table of the winner's recorded scores, beside those of trial 0 and a download on the same questions."""
    record = results.run.record
    default = next((trial for trial in results.phases[-1].trials if trial.number == 0), None)
    # A refit has learned dev, and its figures there are those of the trial that it repeats.
    split, whose = scored_on(results.run, best), best.made_from[0] if best.kind == "refit" else "Winner"
    columns: dict[str, Mapping[str, float]] = {f"{whose}, {split}": best.metrics}
    if default and default.key != best.key and default.state == "complete" and split == "dev":
        columns["Trial 0, dev"] = default.metrics
    untrained = best_untrained(results.by_phase)
    if untrained and untrained.key != best.key and not best.phase.trades_for_speed:
        columns[f"Download, {split}"] = rescored(results.run, untrained, best).metrics
    if test := record.test_scores.get(best.key):
        columns["Winner, test"] = test
    rows = [
        Row([label, *(_cell(metrics, label.lower()) for metrics in columns.values()), meaning])
        for label, meaning in MEANINGS.items()
        if label.lower() in best.metrics
    ]
    fitted = (
        f"In percent, {'each model at its own threshold' if best.kind == 'average' else 'at the threshold from dev'}."
    )
    notes = [fitted if "threshold" in best.metrics else "As its stage reported."]
    if sum("a" in entry.report.metrics for entry in best.entries) >= FEWEST_TO_SMOOTH:
        notes += (
            f"{label} is {cell} when smoothed over its evaluations."
            for label in ("A", "NA")
            if (cell := _cell(best.metrics, f"{label.lower()}_smoothed"))
        )
    if not record.data_counts["dev"]["unanswerable"]:
        notes.append(ALL_ANSWERABLE)
    table = Table(["Metric", *columns, "Meaning"], rows, word_columns=(0, len(columns) + 1))
    return Panel("Scores", table, " ".join(notes))


def classifier_reports(results: RunResults, best: TrialRecord) -> Iterator[Panel]:
    """Yields precision, recall and F1 for each classifier that won a phase, and for the winner's abstaining."""
    split = scored_on(results.run, best)
    counts = [results.run.record.data_counts[name] for name in (("dev",) if split == "dev" else ("train", "dev"))]
    questions, unanswerable = (sum(each[key] for each in counts) for key in ("questions", "unanswerable"))
    support = (questions - unanswerable, unanswerable)
    if not all(support):
        yield Panel("Classifier's report", None, ALL_ANSWERABLE if support[0] else "No dev question has an answer.")
        return
    winners = [phase.best for phase in results.phases if phase.best]
    classifiers = [trial for trial in winners if {"answerable_recall", "unanswerable_recall"} <= trial.metrics.keys()]
    for trial in classifiers:
        recalls = (trial.metrics["answerable_recall"], trial.metrics["unanswerable_recall"])
        note = f"The decision of {trial.name} on dev, at even odds."
        yield Panel("Classifier's report", _classification(recalls, support), note)
    if {"a", "na"} <= best.metrics.keys():
        note = f"The winner's choice to answer or abstain on {split}, at its threshold."
        note += "" if classifiers else " No phase of this run trains a separate classifier."
        yield Panel(
            "Classification report: answer or abstain",
            _classification((best.metrics["a"], best.metrics["na"]), support),
            note,
        )
    elif not classifiers:
        yield Panel("Classifier's report", None, "This stage reports neither a classifier's metrics nor A and NA.")


def _cell(metrics: Mapping[str, float], name: str) -> str:
    return f"{metrics[name]:.2f}" if name in metrics else ""


def _classification(recalls: tuple[float, float], support: tuple[int, int]) -> Table:
    """Makes a classification report. With two classes, their recalls and sizes determine every other figure."""
    sizes = np.array(support)
    right = np.round(np.array(recalls) * sizes / 100)
    chosen = right + (sizes - right)[::-1]
    scores = 100 * np.stack([right / np.maximum(chosen, 1), right / sizes, 2 * right / (chosen + sizes)], axis=1)
    lines = [
        ("Answerable", scores[0], sizes[0], ""),
        ("Unanswerable", scores[1], sizes[1], ""),
        ("Mean", scores.mean(axis=0), sizes.sum(), "total"),
        ("Weighted mean", sizes @ scores / sizes.sum(), sizes.sum(), ""),
    ]
    rows = [Row([label, *(f"{x:.2f}" for x in values), f"{size:,}"], style) for label, values, size, style in lines]
    rows.append(Row(["Accuracy", "", "", f"{100 * right.sum() / sizes.sum():.2f}", f"{sizes.sum():,}"]))
    return Table(["", "Precision", "Recall", "F1", "Count"], rows)


def answer_panels(answers: DevAnswers) -> list[Panel]:
    """Makes the panels that need the winner's answers on dev: by threshold, by confidence and by context length."""
    figures = answers.confidence.figures(answers.predictions, answers.split)
    return [
        *threshold_panels(answers),
        _precision_panel(figures, answers.label),
        _calibration_panel(figures, answers.label),
        *length_panels(answers),
    ]


def _precision_panel(figures: ConfidenceFigures, label: str) -> Panel:
    curve = figures.curve
    points = 100 * np.array(evenly_chosen(list(zip(curve.coverage, curve.precision, strict=True)), MOST_POINTS))

    def draw(axes: Axes) -> list[Key]:
        axes.plot(*points.T, color=COLOURS["winner"], linewidth=2, clip_on=False)
        axes.set(xlim=(0, 100), ylim=(0, 100))
        if not figures.coverage:
            return [Key("precision", "winner")]
        own = (100 * figures.coverage, 100 * figures.precision)
        axes.plot(*own, "o", color=COLOURS["default"], markersize=8, clip_on=False)
        return [Key("precision", "winner"), Key("its threshold", "default", "dot")]

    own = f"it answers {figures.coverage:.0%} of the {label} questions, and {figures.precision:.0%} of those rightly"
    note = (
        f"At its threshold {own if figures.coverage else f'it answers no {label} question'}. {WHAT_IS_RIGHT} "
        "The command export --precision moves it along the line."
    )
    return Panel(PRECISION_TITLE, chart("% of questions answered, surest first", "% of answers right", draw), note)


def _calibration_panel(figures: ConfidenceFigures, label: str) -> Panel:
    bins = figures.reliability

    def draw(axes: Axes) -> list[Key]:
        axes.plot([0, 1], [0, 100], **DASHED)
        axes.plot(bins.confidence, 100 * bins.right, color=COLOURS["winner"], linewidth=1.5)
        areas = 12 + 180 * bins.counts / bins.counts.max()
        axes.scatter(bins.confidence, 100 * bins.right, areas, color=COLOURS["winner"], linewidths=0, clip_on=False)
        axes.set(xlim=(0, 1), ylim=(0, 100))
        return [Key(f"{label} questions, by their number", "winner", "dot"), Key("perfect", "muted", "dashes")]

    fitted = "It was fitted on these same questions." if figures.is_calibrated else "This model has no calibration."
    note = (
        f"The confidence that predict returns is off by {bins.error:.3f} on average. {fitted} {WHAT_IS_RIGHT} "
        "An abstention is right if there is no answer."
    )
    return Panel(CALIBRATION_TITLE, chart("confidence", "% right", draw), note)


def threshold_panels(answers: DevAnswers) -> Iterator[Panel]:
    """Yields the charts of what the winner would score with another no-answer threshold."""
    thresholds = _thresholds(answers)
    curves, at_marks = sweep(answers, thresholds), sweep(answers, np.array([answers.threshold, 0.0, NEVER]))
    own, at_zero, abstaining = at_marks["F1"]

    def lines(axes: Axes, *names: str) -> list[Key]:
        legend = [Key(name, colour) for name, colour in zip(names, ("winner", "second"), strict=True)]
        for key in reversed(legend):
            axes.plot(thresholds, curves[key.label], color=COLOURS[key.colour], linewidth=2)
        axes.margins(x=0)
        if abs(answers.threshold) < NEVER:
            axes.axvline(answers.threshold, **DOTTED)
            axes.plot(answers.threshold, at_marks[names[0]][0], "o", color=COLOURS["winner"], markersize=8)
            legend.append(Key("its threshold", "muted", "dots"))
        return legend

    def draw_scores(axes: Axes) -> list[Key]:
        return lines(axes, "F1", "EM") + ([abstaining_line(axes, abstaining)] if abstaining else [])

    if abs(answers.threshold) < NEVER:
        rule = f"It answers where its log-odds are above {answers.threshold:.2f}, for {own:.2f} F1."
    else:
        rule = f"It {'never' if answers.threshold > 0 else 'always'} answers, for {own:.2f} F1."
    yield Panel(
        THRESHOLD_TITLE,
        chart(THRESHOLD_LABEL, f"{answers.label} score", draw_scores),
        f"{rule} An unfitted threshold of 0 gives {at_zero:.2f}.",
    )
    if {"A", "NA"} <= curves.keys():
        note = "A higher threshold leaves more unanswerable questions alone (NA), and answers fewer of the rest (A)."
        yield Panel(
            "A and NA against threshold",
            chart(THRESHOLD_LABEL, "% of the class", lambda axes: lines(axes, "A", "NA")),
            note,
        )


def sweep(answers: DevAnswers, thresholds: Scores) -> dict[str, Scores]:
    """Computes each metric at each threshold. A and NA are left out where no question is of their class."""
    choices = answers.choices
    order = np.argsort(-choices.confidence)
    answered = np.searchsorted(-choices.confidence[order], -thresholds)  # This counts the answers above each.

    def mean(if_answered: list[float], if_not: list[float], count: int) -> Scores:
        gains = np.concatenate([[0.0], np.subtract(if_answered, if_not)[order].cumsum()])
        return 100 * (sum(if_not) + gains[answered]) / count

    forced, abstained = choices.forced, choices.abstained
    total, answerable = len(forced), sum(o.answerable for o in forced)
    curves = {
        "F1": mean([o.f1 for o in forced], [o.f1 for o in abstained], total),
        "EM": mean([o.em for o in forced], [o.em for o in abstained], total),
    }
    if answerable:
        curves["A"] = mean([float(o.answerable and o.answered) for o in forced], [0.0] * total, answerable)
    if answerable < total:
        silent = [float(not o.answerable and not o.answered) for o in forced]
        curves["NA"] = mean(silent, [float(not o.answerable) for o in forced], total - answerable)
    return curves


def _thresholds(answers: DevAnswers) -> Scores:
    """Chooses the thresholds to plot. They span the confidences, outliers aside, and include the model's own."""
    confidence = answers.choices.confidence
    usual = confidence[np.abs(confidence) < NEVER]
    own = [answers.threshold] if abs(answers.threshold) < NEVER else []
    ends = [*(np.quantile(usual, [0.005, 0.995]) if len(usual) else [0.0]), *own]
    margin = 0.04 * (max(ends) - min(ends)) or 1.0
    return np.union1d(np.linspace(min(ends) - margin, max(ends) + margin, THRESHOLD_STEPS), own)


def length_panels(answers: DevAnswers) -> Iterator[Panel]:
    """Yields a chart and a table of the winner's scores by the length of the context."""
    lengths, unit = _lengths(answers.split)
    count = min(MOST_LENGTH_GROUPS, max(2, len(lengths) // FEWEST_QUESTIONS_A_GROUP))
    tail = [1 - TAIL_SHARE] if TAIL_SHARE * len(lengths) >= 2 * FEWEST_QUESTIONS_A_GROUP else []
    edges = np.quantile(lengths, [*(np.arange(1, count) / count), *tail])
    group = np.searchsorted(edges, lengths, side="right" if edges[0] > lengths.min() else "left")
    members = [np.flatnonzero(group == number) for number in np.unique(group)]
    if len(members) == 1:
        yield Panel(
            LENGTH_TITLE, None, f"There is nothing to compare: every context has {counted(int(lengths[0]), unit[:-1])}."
        )
        return
    outcomes = [[answers.outcomes[index] for index in indices] for indices in members]
    scores = [summarise(each) for each in outcomes]
    errors = [196 * np.std([o.f1 for o in each]) / np.sqrt(len(each)) for each in outcomes]
    bounds = [(int(lengths[indices].min()), int(lengths[indices].max())) for indices in members]

    def draw(axes: Axes) -> list[Key]:
        places, f1 = np.arange(len(members)), [each["f1"] for each in scores]
        axes.bar(places - 0.19, f1, 0.36, color=COLOURS["winner"])
        axes.bar(places + 0.19, [each["em"] for each in scores], 0.36, color=COLOURS["second"])
        axes.errorbar(places - 0.19, f1, errors, fmt="none", ecolor=COLOURS["text"], elinewidth=1.5, capsize=3)
        axes.set_xticks(places, [f"≤{high:,}" for _, high in bounds])
        axes.set_ylim(0, min(100, max(1, axes.get_ylim()[1])))
        return [Key("F1", "winner", "box"), Key("EM", "second", "box")]

    note = "Whiskers are 95% intervals for F1. They are too narrow where many questions share a context."
    yield Panel(LENGTH_TITLE, chart(f"{unit} in the context", f"{answers.label} score", draw), note)
    rows = [
        Row([_range_text(low, high), f"{len(group):,}", *(f"{score[name]:.2f}" for name in ("f1", "em", "avna"))])
        for (low, high), group, score in zip(bounds, outcomes, scores, strict=True)
    ]
    yield Panel("Scores by context length", Table([unit.capitalize(), "Questions", "F1", "EM", "AvNA"], rows))


def _range_text(low: int, high: int) -> str:
    return f"{low:,} to {high:,}" if low < high else f"{low:,}"


def _lengths(split: Split) -> tuple[np.ndarray, str]:
    """Returns the length of each question's context, and the unit: words, or characters in a script without spaces."""
    characters = np.array([len(context.text) for context in split.contexts])
    words = np.array([len(context.text.split()) for context in split.contexts])
    lengths, unit = (
        (words, "words") if characters.sum() <= LONGEST_MEAN_WORD * words.sum() else (characters, "characters")
    )
    return lengths[[question.context for question in split.questions]], unit


def f1_against_latency(results: RunResults, best: TrialRecord) -> Panel:
    """Plots each complete trial's F1 on dev against the time that it takes to answer one question."""
    if not (measured := timed(trial for trial in results.trials if scored_on(results.run, trial) == "dev")):
        return Panel(LATENCY_TITLE, None, "No trial of this run has recorded its milliseconds a question.")
    front = pareto_front(measured)
    others, winners = [t for t in measured if t.key != best.key], [t for t in measured if t.key == best.key]

    def places(trials: Sequence[TrialRecord]) -> tuple[list[float], list[float]]:
        return [trial.metrics[LATENCY] for trial in trials], [trial.metrics["f1"] for trial in trials]

    def draw(axes: Axes) -> list[Key]:
        axes.step(*places(front), where="post", color=COLOURS["second"], linewidth=2)
        for trials, colour, size in ((others, "complete", 7), (winners, "winner", 10)):
            axes.plot(*places(trials), "o", color=COLOURS[colour], markersize=size, markeredgewidth=0, clip_on=False)
        times = places(measured)[0]
        if max(times) > LOG_SCALE_FROM * min(times):
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.set_xlim(0, 1.1 * max(times))
        legend = {
            Key(f"winner: {best.name}", "winner", "dot"): winners,
            Key("complete", "complete", "dot"): others,
            Key("best within that time", "second"): front[1:],
        }
        return [key for key, drawn in legend.items() if drawn]

    fastest = front[0]
    how = "in int8 on one thread" if best.phase.trades_for_speed else "on the hardware that trained it"
    note = (
        f"The median time for one dev question alone, {how}. The fastest is {fastest.name}: "
        f"{metric_text(LATENCY, fastest.metrics[LATENCY])} ms for {fastest.metrics['f1']:.2f} F1. "
        "The command export --max-latency takes the best within a limit."
    )
    if scored_on(results.run, best) != "dev":
        note += f" The winner, {best.name}, is not drawn, as its F1 is on other questions."
    return Panel(LATENCY_TITLE, chart("milliseconds a question", "dev F1", draw), note)
