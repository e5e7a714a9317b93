"""What the winner would score with another threshold."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from pipeline.report.answers import DevAnswers
from pipeline.report.charts import COLOURS, Key, abstaining_line, chart
from pipeline.report.panels import Panel
from trainables.scoring.abstaining import NEVER

TITLE = "F1 against threshold"
STEPS = 160
X_LABEL = "threshold in log-odds (higher abstains more)"

Values = NDArray[np.float64]


def threshold_panels(answers: DevAnswers) -> Iterator[Panel]:
    thresholds = _thresholds(answers)
    curves, at_marks = sweep(answers, thresholds), sweep(answers, np.array([answers.threshold, 0.0, NEVER]))
    own, at_zero, abstaining = at_marks["F1"]

    def lines(axes: Axes, *names: str) -> list[Key]:
        legend = [Key(name, colour) for name, colour in zip(names, ("winner", "second"), strict=True)]
        for key in reversed(legend):
            axes.plot(thresholds, curves[key.label], color=COLOURS[key.colour], linewidth=2)
        axes.margins(x=0)
        if abs(answers.threshold) < NEVER:
            axes.axvline(answers.threshold, color=COLOURS["muted"], linewidth=1, linestyle=(0, (1, 3)))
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
        TITLE, chart(X_LABEL, "dev score", draw_scores), f"{rule} An unfitted threshold of 0 gives {at_zero:.2f}."
    )
    if {"A", "NA"} <= curves.keys():
        note = "A higher threshold leaves more unanswerable questions alone (NA), and answers fewer of the rest (A)."
        yield Panel(
            "A and NA against threshold", chart(X_LABEL, "% of the class", lambda axes: lines(axes, "A", "NA")), note
        )


def sweep(answers: DevAnswers, thresholds: Values) -> dict[str, Values]:
    """Each metric at each threshold. A and NA are left out where no question is of their class."""
    choices = answers.choices
    order = np.argsort(-choices.confidence)
    answered = np.searchsorted(-choices.confidence[order], -thresholds)  # how many lie above each

    def mean(if_answered: list[float], if_not: list[float], count: int) -> Values:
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


def _thresholds(answers: DevAnswers) -> Values:
    """Across all but the outliers among the confidences, and through the model's own."""
    confidence = answers.choices.confidence
    usual = confidence[np.abs(confidence) < NEVER]
    own = [answers.threshold] if abs(answers.threshold) < NEVER else []
    ends = [*(np.quantile(usual, [0.005, 0.995]) if len(usual) else [0.0]), *own]
    margin = 0.04 * (max(ends) - min(ends)) or 1.0
    return np.union1d(np.linspace(min(ends) - margin, max(ends) + margin, STEPS), own)
