"""The winner's F1 and EM by the length of the context."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from pipeline.report.answers import DevAnswers
from pipeline.report.charts import COLOURS, Key, chart
from pipeline.report.panels import Panel, Row, Table
from trainables.datasets.examples import Split
from trainables.scoring.metrics import summarise

TITLE = "F1 and EM by context length"
MOST_GROUPS, FEWEST_QUESTIONS_A_GROUP = 5, 20
TAIL_SHARE = 0.03
"""The longest contexts get a group of their own, as they are where a model runs out of room."""
LONGEST_MEAN_WORD = 14
"""In characters. Beyond it the script is one that puts no spaces between words."""


def length_panels(answers: DevAnswers) -> Iterator[Panel]:
    lengths, unit = _lengths(answers.split)
    count = min(MOST_GROUPS, max(2, len(lengths) // FEWEST_QUESTIONS_A_GROUP))
    tail = [1 - TAIL_SHARE] if TAIL_SHARE * len(lengths) >= 2 * FEWEST_QUESTIONS_A_GROUP else []
    edges = np.quantile(lengths, [*(np.arange(1, count) / count), *tail])
    group = np.searchsorted(edges, lengths, side="right" if edges[0] > lengths.min() else "left")
    members = [np.flatnonzero(group == number) for number in np.unique(group)]
    if len(members) == 1:
        yield Panel(TITLE, None, f"There is nothing to compare: every dev context has {lengths[0]:,} {unit}.")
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
    yield Panel(TITLE, chart(f"{unit} in the context", "dev score", draw), note)
    rows = [
        Row([_stretch(low, high), f"{len(group):,}", *(f"{score[name]:.2f}" for name in ("f1", "em", "avna"))])
        for (low, high), group, score in zip(bounds, outcomes, scores, strict=True)
    ]
    yield Panel("Scores by context length", Table([unit.capitalize(), "Questions", "F1", "EM", "AvNA"], rows))


def _stretch(low: int, high: int) -> str:
    return f"{low:,} to {high:,}" if low < high else f"{low:,}"


def _lengths(split: Split) -> tuple[np.ndarray, str]:
    """Of each question's context, and their unit."""
    characters = np.array([len(context.text) for context in split.contexts])
    words = np.array([len(context.text.split()) for context in split.contexts])
    lengths, unit = (
        (words, "words") if characters.sum() <= LONGEST_MEAN_WORD * words.sum() else (characters, "characters")
    )
    return lengths[[question.context for question in split.questions]], unit
