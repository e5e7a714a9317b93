"""How a phase went: its best score against compute, and its trials' learning curves."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from pipeline.formatting import duration
from pipeline.report.charts import COLOURS, Key, abstaining_line, chart
from pipeline.report.panels import Panel
from pipeline.report.results import PhaseResults
from pipeline.store.trials import TrialRecord, rank_key
from pipeline.views.leaderboard import describe_ranking
from trainables.core.reports import BUILT_IN_METRICS, PRUNE_BY, is_collapsed

ONE_TRIAL = "This phase has one trial, so there is nothing to compare."
TIME_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))
PROMINENT = ("winner", "default")
STOPPED = ("pruned", "diverged", "failed")
MANY_TRIALS = 25


def score_against_compute(phase: PhaseResults) -> Panel:
    title = "Best score against compute"
    if len(phase.trials) == 1 or phase.best is None:
        return Panel(title, None, ONE_TRIAL if len(phase.trials) == 1 else "No trial of this phase is complete.")
    info = phase.best.phase
    metric = PRUNE_BY if info.is_ranked_by_f1 and is_collapsed(phase.best.metrics) else info.rank_by
    total, spent = _seconds_spent(phase.trials)
    unit, size = next(((unit, size) for unit, size in TIME_UNITS if total >= 3 * size), TIME_UNITS[-1])
    complete = [trial for trial in phase.trials if trial.state == "complete"]
    leaders: list[TrialRecord] = []
    for trial in sorted(complete, key=lambda trial: spent[trial.number]):
        if not leaders or rank_key(trial) < rank_key(leaders[-1]):
            leaders.append(trial)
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
        is_near = floor > low - (high - low)  # from further off it would flatten the chart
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
    title = "Learning curves"
    info = phase.trials[0].phase
    at_rungs = [entry.report for trial in phase.trials for entry in trial.entries if entry.report.kind == "rung"]
    metric = info.prune_by(at_rungs[0].metrics if at_rungs else {})
    scored = [trial for trial in phase.trials if metric in trial.metrics]
    if not any(trial.state != "complete" or len(_points(trial, metric)) > 1 for trial in scored):
        return Panel(title, None, "No trial of this phase has been scored before its end.")
    drawn, thinned = phase.drawn(scored)
    rungs = {report.examples for report in at_rungs}

    def draw(axes: Axes) -> list[Key]:
        for rung in rungs:
            axes.axvline(rung, color=COLOURS["muted"], linewidth=1, linestyle=(0, (1, 3)))
        return _draw_curves(axes, phase, drawn, metric) + ([Key("rung", "muted", "dots")] if rungs else [])

    better, worse = ("lower", "higher") if info.minimizes and metric == info.rank_by else ("higher", "lower")
    if not rungs or len(phase.trials) == 1:
        note = "This phase prunes no trial."
    elif info.promotes:
        note = f"Trials pause at a rung, and those with the {better} {metric} go on. The rest end as pruned."
    else:
        note = f"At a rung, the trials with the {worse} {metric} are pruned."
    if any(trial.metrics.get("kept_examples", trial.examples) < trial.examples for trial in drawn):
        note += " The last point is of the weights that were kept, which can be a rung's."
    if len({entry.report.metrics.get("questions") for trial in scored for entry in trial.entries} - {None}) > 1:
        note += " Rungs score a part of dev and the last point all of it."
    return Panel(title, chart("examples seen", _axis_label(metric), draw), note + thinned)


def loss_curves(phase: PhaseResults) -> Panel:
    title = "Training loss"
    trained = [trial for trial in phase.trials if len(_points(trial, "train_loss")) > 1]
    if not trained:
        return Panel(title, None, "No trial of this phase has reported a training loss.")
    drawn, thinned = phase.drawn(trained)

    def draw(axes: Axes) -> list[Key]:
        legend = _draw_curves(axes, phase, drawn, "train_loss")
        usual = float(np.median([_points(trial, "train_loss")[0][1] for trial in drawn]))
        lowest = min(loss for trial in drawn for _, loss in _points(trial, "train_loss"))
        if 0 < 3 * usual < axes.get_ylim()[1]:  # one trial on its way to diverging would flatten the rest
            axes.set_ylim(min(0, lowest), 3 * usual)
        return legend

    caution = " Settings can change what a loss measures, so it ranks nothing." if len(trained) > 1 else ""
    return Panel(title, chart("examples seen", "loss", draw), f"The mean since the point before.{caution}{thinned}")


def _draw_curves(axes: Axes, phase: PhaseResults, trials: Sequence[TrialRecord], metric: str) -> list[Key]:
    is_crowded = len(trials) > MANY_TRIALS
    for role, group in groupby(trials, phase.role):
        curves = [_points(trial, metric) for trial in group]
        # One line with gaps, which makes a far smaller SVG than a line for each trial.
        line = np.array([point for curve in curves for point in (*curve, (math.nan, math.nan))])
        width = 2.4 if role in PROMINENT else 0.6 if is_crowded else 1.4
        has_dots = metric != "train_loss" and (role in PROMINENT or not is_crowded) and role != "pruned"
        axes.plot(*line.T, color=COLOURS[role], linewidth=width, marker="o" if has_dots else "", markersize=2 + width)
        if role in STOPPED:
            ends = np.array([curve[-1] for curve in curves])
            size = 5 if is_crowded else 8
            axes.plot(*ends.T, "x", color=COLOURS[role], markersize=size, markeredgewidth=size / 4, zorder=3)
    axes.set_xlim(0, 1.03 * trials[0].phase.config["examples"])
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return [key._replace(shape="cross") if key.colour in STOPPED else key for key in phase.legend(trials)]


def _axis_label(metric: str) -> str:
    """A stage's own metric is named by its user, so the note below the chart names it instead."""
    if metric not in BUILT_IN_METRICS:
        return "the ranking metric"
    return metric if "loss" in metric else f"dev {metric}"


def _points(trial: TrialRecord, metric: str) -> list[tuple[int, float]]:
    reports = (entry.report for entry in trial.entries)
    return [(report.examples, report.metrics[metric]) for report in reports if metric in report.metrics]


def _seconds_spent(trials: Sequence[TrialRecord]) -> tuple[float, dict[int, float]]:
    """By all trials together: in the end, and at each one's last report."""
    total, spent = 0.0, {}
    for _, number, seconds in sorted((e.time, t.number, e.report.seconds) for t in trials for e in t.entries):
        total += seconds
        spent[number] = total
    return total, spent
