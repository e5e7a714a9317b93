"""The report's section on how each phase's search went: its curves, and what its parameters did."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from pipeline.formatting import counted, duration, setting, settings
from pipeline.report.panels import COLOURS, DOTTED, Key, Panel, abstaining_line, chart, evenly_chosen, running_best
from pipeline.report.results import PhaseResults, scores_on_part_of_dev
from pipeline.store.trials import TrialRecord, rank_key
from pipeline.views.leaderboard import describe_ranking
from pipeline.views.ranges import centred_ranks, is_number, with_results
from pipeline.views.trial_table import CRASHED
from search_spaces.schema import Dimension, Range
from trainables.core.reports import BUILT_IN_METRICS, PRUNE_BY, is_collapsed

Curve = list[tuple[int, float]]
"""A metric's values, each after its number of examples."""

ONE_TRIAL = "This phase has one trial, so there is nothing to compare."
TIME_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))
PROMINENT = ("winner", "default")
MANY_TRIALS = 25

MOST_TICKS = 9
ROOM_FOR_A_WORD = 0.14
"""The share of a range's axis that each value gets which is no number, such as a default of None."""
UNUSED = "no effect"

FEWEST_TRIALS = 4
ENOUGH_TRIALS, ENOUGH_TRIALS_A_PARAMETER = 20, 5
MOST_GROUPS = 8
SHUFFLES = 2000
SIGNIFICANCE = 0.05
"""The chance that any of a phase's parameters is called important when none matters."""


def score_against_compute(phase: PhaseResults) -> Panel:
    """Plots the best score so far against the time that all of the phase's trials had used."""
    title = "Best score against compute"
    if len(phase.trials) == 1 or phase.best is None:
        return Panel(title, None, ONE_TRIAL if len(phase.trials) == 1 else "No trial of this phase is complete.")
    info = phase.best.phase
    metric = PRUNE_BY if info.is_ranked_by_f1 and is_collapsed(phase.best.metrics) else info.rank_by
    total, spent = _seconds_spent(phase.trials)
    unit, size = next(((unit, size) for unit, size in TIME_UNITS if total >= 3 * size), TIME_UNITS[-1])
    complete = [trial for trial in phase.trials if trial.state == "complete"]
    leaders = running_best(sorted(complete, key=lambda trial: spent[trial.number]), rank_key)
    dots, thinned = phase.drawn(complete)

    def draw(axes: Axes) -> list[Key]:
        times = [*(spent[trial.number] / size for trial in leaders), total / size]
        scores = [trial.metrics[metric] for trial in (*leaders, leaders[-1])]
        axes.step(times, scores, where="post", color=COLOURS["winner"], linewidth=2)
        for role, group in groupby(dots, phase.role):
            points = np.array([(spent[trial.number] / size, trial.metrics[metric]) for trial in group])
            radius = 9 if role in PROMINENT else 4 if len(dots) > MANY_TRIALS else 7
            axes.plot(*points.T, "o", color=COLOURS[role], markersize=radius, markeredgewidth=0, clip_on=False)
        axes.margins(y=0.12)
        floor, (low, high) = complete[0].metrics["abstain_f1"], axes.get_ylim()
        is_near = floor > low - (high - low)  # From further off, the line would flatten the chart.
        baseline = [abstaining_line(axes, floor)] if metric == "f1" and floor and is_near else []
        axes.set_xlim(0, 1.03 * total / size or 1)
        return [Key("best so far", "winner"), *phase.legend(dots, "dot"), *baseline]

    by = "" if info.is_ranked_by_f1 else f" by {describe_ranking(info)}"
    note = (
        "Each complete trial, at the time that all trials together had used by its end. "
        f"The best{by} came after {duration(spent[phase.best.number])} of {duration(total)}.{thinned}"
    )
    return Panel(title, chart(f"{unit} of compute", _axis_label(metric), draw), note)


def learning_curves(phase: PhaseResults) -> Panel:
    """Plots the metric that prunes trials against the examples seen, and marks the rungs.

    Every point is on the same questions. Where rungs score a part of dev, so does a complete trial's last point.
    """
    title = "Learning curves"
    info = phase.trials[0].phase
    at_rungs = [entry.report for trial in phase.trials for entry in trial.rung_entries]
    metric = info.prune_by(at_rungs[0].metrics if at_rungs else {})
    early = [e.report for t in phase.trials for e in t.entries if metric in e.report.metrics and not e.report.is_last]
    if not early:
        return Panel(title, None, "No trial of this phase has been scored before its end.")
    questions = early[0].metrics.get("questions")
    drawn, thinned = phase.drawn([trial for trial in phase.trials if _points(trial, metric, questions)])
    curves = {trial.number: _points(trial, metric, questions) for trial in drawn}
    open_ended = [t for t in drawn if t.state == "complete" and t.metrics.get("questions") != questions]
    ends = scores_on_part_of_dev(phase.run, open_ended, round(questions)) if questions else {}
    for trial in open_ended:
        if metric in ends.get(trial.number, {}):
            curves[trial.number].append((trial.examples, ends[trial.number][metric]))
    rungs = {report.examples for report in at_rungs}

    def draw(axes: Axes) -> list[Key]:
        for rung in rungs:
            axes.axvline(rung, **DOTTED)
        return _draw_curves(axes, phase, drawn, curves, has_dots=True) + (
            [Key("rung", "muted", "dots")] if rungs else []
        )

    better, worse = ("lower", "higher") if info.minimizes and metric == info.rank_by else ("higher", "lower")
    if not rungs or len(phase.trials) == 1:
        note = "This phase prunes no trial."
    elif info.promotes:
        note = f"Trials pause at a rung, and those with the {better} {metric} go on. The rest end as pruned."
    else:
        note = f"At a rung, the trials with the {worse} {metric} are pruned."
    if questions:
        note += f" Every point is on the same {counted(round(questions), 'dev question')}."
    if any(metric not in ends.get(trial.number, {}) for trial in open_ended):
        note += " A final score that is known only on all of dev is left out: the leaderboard has it."
    if any(trial.metrics.get("kept_examples", trial.examples) < trial.examples for trial in drawn):
        note += " The last point is of the weights that were kept, which can be a rung's."
    return Panel(title, chart("examples seen", _axis_label(metric), draw), note + thinned)


def loss_curves(phase: PhaseResults) -> Panel:
    """Plots each trial's training loss against the examples seen."""
    title = "Training loss"
    trained = [trial for trial in phase.trials if len(_points(trial, "train_loss")) > 1]
    if not trained:
        return Panel(title, None, "No trial of this phase has reported a training loss.")
    drawn, thinned = phase.drawn(trained)

    def draw(axes: Axes) -> list[Key]:
        curves = {trial.number: _points(trial, "train_loss") for trial in drawn}
        legend = _draw_curves(axes, phase, drawn, curves, has_dots=False)
        usual = float(np.median([curve[0][1] for curve in curves.values()]))
        lowest = min(loss for curve in curves.values() for _, loss in curve)
        if 0 < 3 * usual < axes.get_ylim()[1]:  # One trial on its way to diverging would flatten the rest.
            axes.set_ylim(min(0, lowest), 3 * usual)
        return legend

    caution = " Settings can change what a loss measures, so it ranks nothing." if len(trained) > 1 else ""
    return Panel(title, chart("examples seen", "loss", draw), f"The mean since the point before.{caution}{thinned}")


def _draw_curves(
    axes: Axes, phase: PhaseResults, trials: Sequence[TrialRecord], by_trial: Mapping[int, Curve], has_dots: bool
) -> list[Key]:
    """Draws each trial's curve. That of a pruned trial ends in a ring, and that of a crashed one in a cross."""
    is_crowded = len(trials) > MANY_TRIALS
    for role, group in groupby(trials, phase.role):
        curves = [by_trial[trial.number] for trial in group]
        # One line with gaps makes a far smaller SVG than a line for each trial.
        line = np.array([point for curve in curves for point in (*curve, (math.nan, math.nan))])
        width = 2.4 if role in PROMINENT else 0.6 if is_crowded else 1.4
        marker = "o" if has_dots and (role in PROMINENT or not is_crowded) and role != "pruned" else ""
        axes.plot(*line.T, color=COLOURS[role], linewidth=width, marker=marker, markersize=2 + width)
        if role == "pruned" or role in CRASHED:
            ends = np.array([curve[-1] for curve in curves])
            size, marker = 5 if is_crowded else 8, "x" if role in CRASHED else "o"
            axes.plot(*ends.T, marker, color=COLOURS[role], fillstyle="none", markersize=size, markeredgewidth=size / 5)
    axes.set_xlim(0, 1.03 * max(trial.examples for trial in phase.trials) or 1)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    shapes = {"pruned": "ring"} | dict.fromkeys(CRASHED, "cross")
    return [key._replace(shape=shapes.get(key.colour, key.shape)) for key in phase.legend(trials)]


def _axis_label(metric: str) -> str:
    """Labels a metric's axis. A user's own metric goes unnamed, because charts draw no text from a user."""
    if metric not in BUILT_IN_METRICS:
        return "the ranking metric"
    return metric if "loss" in metric else f"dev {metric}"


def _points(trial: TrialRecord, metric: str, questions: float | None = None) -> Curve:
    """Returns a trial's values of a metric, or only those that were scored on this many questions."""
    reports = (entry.report for entry in trial.entries if metric in entry.report.metrics)
    return [(r.examples, r.metrics[metric]) for r in reports if questions in (None, r.metrics.get("questions"))]


def _seconds_spent(trials: Sequence[TrialRecord]) -> tuple[float, dict[int, float]]:
    """Returns the seconds that all trials used together: in total, and by the time of each trial's last report."""
    total, spent = 0.0, {}
    for _, number, seconds in sorted((e.time, t.number, e.report.seconds) for t in trials for e in t.entries):
        total += seconds
        spent[number] = total
    return total, spent


class Axis(NamedTuple):
    """One axis of the parallel coordinates, with each trial's height on it, from 0 at the bottom to 1 at the top."""

    name: str
    ticks: Sequence[tuple[float, str]]
    heights: Sequence[float]


class Line(NamedTuple):
    """One trial's line across the parallel coordinates."""

    heights: Sequence[float]
    role: str
    opacity: float
    description: str


@dataclass(frozen=True)
class Coordinates:
    """A parallel coordinates plot, which the template draws."""

    macro: ClassVar[str] = "coordinates"

    axes: Sequence[Axis]
    lines: Sequence[Line]
    legend: Sequence[Key]


def varied_parameters(trials: Sequence[TrialRecord]) -> list[str]:
    """Names the parameters that take more than one value among the trials in which they have an effect."""
    names = trials[0].phase.searched
    return [name for name in names if len({repr(trial.params[name]) for trial in trials if name in trial.params}) > 1]


def parallel_coordinates(phase: PhaseResults) -> Panel:
    """Plots an axis for each parameter, and a line for each trial that ends at its place on the leaderboard."""
    title = "Parallel coordinates"
    names = varied_parameters(phase.trials)
    if not names:
        return Panel(title, None, ONE_TRIAL if len(phase.trials) == 1 else "No parameter varies in this phase.")
    trials, thinned = phase.drawn(phase.trials)
    place, space = {trial.number: place for place, trial in enumerate(phase.trials, start=1)}, phase.space
    axes = [
        # An ensemble's `weights_2` is searched as `weights`.
        _axis(
            name, [t.params.get(name, UNUSED) for t in trials], space.get(name, space.get(name.rpartition("_")[0], []))
        )
        for name in names
    ]
    last = len(phase.trials)
    ticks = [((last - each) / (last - 1), f"{each:,}") for each in evenly_chosen(range(1, last + 1), 6)]
    axes.append(Axis("place", ticks, [(last - place[trial.number]) / (last - 1) for trial in trials]))
    lines = [
        Line(heights, phase.role(trial), _opacity(heights[-1], len(trials)), f"{trial.name}: {settings(trial.params)}")
        for trial, *heights in zip(trials, *(axis.heights for axis in axes), strict=True)
    ]
    note = f"Each line is a trial, and ends at its place on the leaderboard. Point at one for its settings.{thinned}"
    if constant := {name: value for trial in trials for name, value in trial.params.items() if name not in names}:
        note += f" The same in every trial: {settings(constant)}."
    return Panel(title, Coordinates(axes, lines, phase.legend(trials)), note, is_wide=True)


def _opacity(height: float, lines: int) -> float:
    """Returns a line's opacity. Among many lines, only those of the better trials stay strong."""
    faintest = min(0.8, max(0.12, 8 / lines))
    return faintest + (0.9 - faintest) * height**4


def _axis(name: str, values: Sequence[Any], dimension: Dimension) -> Axis:
    numbers = [value for value in values if is_number(value)]
    if not isinstance(dimension, Range) or not numbers:
        choices = {repr(each): each for each in (*(dimension if isinstance(dimension, list) else ()), *values)}
        order = sorted(choices, key=lambda key: (1, choices[key]) if is_number(choices[key]) else (0, 0))
        height = {key: (step + 0.5) / len(order) for step, key in enumerate(order)}
        ticks = [(height[key], setting(choices[key])) for key in evenly_chosen(order, MOST_TICKS)]
        return Axis(name, ticks, [height[repr(value)] for value in values])

    low, high = min(dimension.low, *numbers), max(dimension.high, *numbers)  # A default may lie outside.
    is_whole = all(type(each) is int for each in (dimension.low, *numbers))
    low, high = (low, high) if is_whole else (float(low), float(high))
    scale = Range(low=low, high=high, log=dimension.log and low > 0)
    words = list(dict.fromkeys(value for value in values if not is_number(value)))
    floor = ROOM_FOR_A_WORD * len(words)

    def height_of(value: Any) -> float:
        return floor + (1 - floor) * scale.place_of(value) if is_number(value) else ROOM_FOR_A_WORD * words.index(value)

    marked = dict.fromkeys([low, scale.clamp(float(f"{scale.at(0.5):.2g}")), high])
    ticks = [(height_of(value), setting(value)) for value in (*marked, *words)]
    return Axis(f"{name} (log)" if scale.log else name, ticks, list(map(height_of, values)))


class Effect(NamedTuple):
    """The share of the variance in rank that a parameter explains, and the share that luck alone could reach."""

    name: str
    share: float
    by_luck: float

    @property
    def is_clear(self) -> bool:
        """Whether the parameter explains more than luck would."""
        return self.share > self.by_luck + 1e-9


@dataclass(frozen=True)
class Effects:
    """The bar chart of parameter importance, with a caution if the evidence is weak."""

    macro: ClassVar[str] = "effects"

    effects: Sequence[Effect]
    caution: str


def importance(phase: PhaseResults) -> Panel:
    """Measures how much of the leaderboard's order each parameter explains, against a permutation test.

    Optuna's evaluators are not used. They leave out pruned trials, which are most of a search, and their shares add up
    to 1 even on noise.
    """
    title = "Parameter importance"
    trials = with_results(phase.trials)
    if len(trials) < FEWEST_TRIALS:
        reason = f"It takes {FEWEST_TRIALS} trials with a result, and this phase has {len(trials)}."
        return Panel(title, None, ONE_TRIAL if len(phase.trials) == 1 else reason)
    if not centred_ranks(trials).any():
        return Panel(title, None, "All trials scored the same.")
    having = {name: [trial for trial in trials if name in trial.params] for name in varied_parameters(trials)}
    judged = {name: each for name, each in having.items() if len(each) >= FEWEST_TRIALS and centred_ranks(each).any()}
    if not judged:
        return Panel(title, None, "No parameter varies in this phase.")
    effects = [_effect(name, each, SIGNIFICANCE / len(judged)) for name, each in judged.items()]
    effects.sort(key=lambda effect: -effect.share)
    note = (
        f"How much of the leaderboard's order each parameter explains by itself, over {len(trials):,} trials. "
        "A search narrows all parameters at once, so one can borrow importance from another."
    )
    if partial := [f"{name} ({len(each):,})" for name, each in judged.items() if len(each) < len(trials)]:
        note += f" Judged only on the trials in which they have an effect: {', '.join(partial)}."
    return Panel(title, Effects(effects, _caution(effects, len(trials))), note)


def _effect(name: str, trials: Sequence[TrialRecord], significance: float) -> Effect:
    ranks, groups = centred_ranks(trials), _groups([trial.params[name] for trial in trials])
    shuffled = np.random.default_rng(0).permuted(np.tile(ranks, (SHUFFLES, 1)), axis=1)
    by_luck = np.quantile(_explained_variance(shuffled, groups), 1 - significance, method="higher")
    return Effect(name, float(_explained_variance(ranks, groups)), float(by_luck))


def _caution(effects: Sequence[Effect], trials: int) -> str:
    enough = max(ENOUGH_TRIALS, ENOUGH_TRIALS_A_PARAMETER * len(effects))
    if trials < enough:
        return f"This means little: {trials} trials for {counted(len(effects), 'parameter')}. Run {enough} or more."
    return "" if any(effect.is_clear for effect in effects) else "No parameter explains more than luck would."


def _groups(values: Sequence[Any]) -> NDArray[np.float64]:
    """Groups a parameter's values, as a one-hot matrix [trials, groups]. Many numbers are binned by quantile."""
    numbers = [value for value in values if is_number(value)]
    count = min(MOST_GROUPS, max(2, int((len(numbers) / 2) ** 0.5)))
    edges = np.quantile(numbers, np.arange(1, count) / count) if len(set(numbers)) > count + 1 else None
    labels = [
        f"run {np.searchsorted(edges, value)}" if edges is not None and is_number(value) else repr(value)
        for value in values
    ]
    distinct, which = np.unique(labels, return_inverse=True)
    return np.eye(len(distinct))[which]


def _explained_variance(ranks: NDArray[np.float64], groups: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns the share of the ranks' variance that lies between the groups: the Kruskal-Wallis effect size."""
    return ((ranks @ groups) ** 2 / groups.sum(axis=0)).sum(axis=-1) / (ranks**2).sum(axis=-1)
