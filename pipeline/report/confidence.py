"""What the winner's confidence is worth: precision against coverage, and its calibration."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from pipeline.report.answers import DevAnswers
from pipeline.report.charts import COLOURS, Key, chart
from pipeline.report.panels import Panel, evenly_chosen
from trainables.inference.confidence import ConfidenceFigures
from trainables.scoring.calibration import RIGHT_FROM_F1

PRECISION_TITLE, CALIBRATION_TITLE = "Precision against coverage", "Calibration"
MOST_POINTS = 200
RIGHT = f"An answer is right if its F1 is at least {100 * RIGHT_FROM_F1:.0f}."


def confidence_panels(answers: DevAnswers) -> Iterator[Panel]:
    figures = answers.confidence.figures(answers.predictions, answers.split)
    yield _precision(figures)
    yield _calibration(figures)


def _precision(figures: ConfidenceFigures) -> Panel:
    curve = figures.curve
    points = 100 * np.array(evenly_chosen(list(zip(curve.coverage, curve.precision, strict=True)), MOST_POINTS))
    if not len(points):
        return Panel(PRECISION_TITLE, None, "It found no span for any dev question.")

    def draw(axes: Axes) -> list[Key]:
        axes.plot(*points.T, color=COLOURS["winner"], linewidth=2, clip_on=False)
        axes.set(xlim=(0, 100), ylim=(0, 100))
        if not figures.coverage:
            return [Key("precision", "winner")]
        own = (100 * figures.coverage, 100 * figures.precision)
        axes.plot(*own, "o", color=COLOURS["default"], markersize=8, clip_on=False)
        return [Key("precision", "winner"), Key("its threshold", "default", "dot")]

    own = f"it answers {figures.coverage:.0%} of the dev questions, and {figures.precision:.0%} of those rightly"
    note = (
        f"At its threshold {own if figures.coverage else 'it answers no dev question'}. {RIGHT} "
        "The command export --precision moves it along the line."
    )
    return Panel(PRECISION_TITLE, chart("% of questions answered, surest first", "% of answers right", draw), note)


def _calibration(figures: ConfidenceFigures) -> Panel:
    bins = figures.reliability

    def draw(axes: Axes) -> list[Key]:
        axes.plot([0, 1], [0, 100], color=COLOURS["muted"], linewidth=1, linestyle=(0, (4, 3)))
        axes.plot(bins.confidence, 100 * bins.right, color=COLOURS["winner"], linewidth=1.5)
        areas = 12 + 180 * bins.counts / bins.counts.max()
        axes.scatter(bins.confidence, 100 * bins.right, areas, color=COLOURS["winner"], linewidths=0, clip_on=False)
        axes.set(xlim=(0, 1), ylim=(0, 100))
        return [Key("dev questions, by their number", "winner", "dot"), Key("perfect", "muted", "dashes")]

    fitted = "It was fitted on these same questions." if figures.is_calibrated else "This model has no calibration."
    note = (
        f"The confidence that predict returns is off by {bins.error:.3f} on average. {fitted} {RIGHT} "
        "An abstention is right if there is no answer."
    )
    return Panel(CALIBRATION_TITLE, chart("confidence", "% right", draw), note)
