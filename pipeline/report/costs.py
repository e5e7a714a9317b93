"""Quality beside cost: each finished trial's F1 against the time that it takes to answer."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from pipeline.report.charts import COLOURS, Key, chart
from pipeline.report.panels import Panel
from pipeline.report.results import RunResults
from pipeline.store.trials import TrialRecord
from pipeline.views.leaderboard import metric_text

TITLE = "F1 against latency"
LATENCY = "latency_ms"
LOG_SCALE_FROM = 10
"""The ratio of the slowest to the fastest."""


def f1_against_latency(results: RunResults, best: TrialRecord) -> Panel:
    timed = [t for t in results.trials if t.state == "complete" and "f1" in t.metrics and t.metrics.get(LATENCY)]
    if not timed:
        return Panel(TITLE, None, "No trial of this run has recorded its milliseconds a question.")
    front = pareto_front(timed)
    others, winners = [t for t in timed if t.key != best.key], [t for t in timed if t.key == best.key]

    def places(trials: Sequence[TrialRecord]) -> tuple[list[float], list[float]]:
        return [trial.metrics[LATENCY] for trial in trials], [trial.metrics["f1"] for trial in trials]

    def draw(axes: Axes) -> list[Key]:
        axes.step(*places(front), where="post", color=COLOURS["second"], linewidth=2)
        for trials, colour, size in ((others, "complete", 7), (winners, "winner", 10)):
            axes.plot(*places(trials), "o", color=COLOURS[colour], markersize=size, markeredgewidth=0, clip_on=False)
        times = places(timed)[0]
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
    note = (
        f"The median time for one dev question alone, on the hardware that trained it. The fastest is {fastest.name}: "
        f"{metric_text(LATENCY, fastest.metrics[LATENCY])} ms for {fastest.metrics['f1']:.2f} F1. "
        "The command export --max-latency takes the best within a limit."
    )
    return Panel(TITLE, chart("milliseconds a question", "dev F1", draw), note)


def pareto_front(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """The trials that no faster one matches in F1, fastest first."""
    front: list[TrialRecord] = []
    for trial in sorted(trials, key=lambda trial: (trial.metrics[LATENCY], -trial.metrics["f1"])):
        if not front or trial.metrics["f1"] > front[-1].metrics["f1"]:
            front.append(trial)
    return front
