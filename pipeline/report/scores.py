"""The papers' tables. They come from the recorded metrics, so they need neither the model nor the data."""

from collections.abc import Iterator, Mapping

import numpy as np

from pipeline.report.panels import Panel, Row, Table
from pipeline.report.results import RunResults
from pipeline.store.trials import TrialRecord
from pipeline.store.winner import best_untrained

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
"""Evaluations. With fewer, the moving average is mostly the first of them."""
ALL_ANSWERABLE = "Every dev question has an answer, so there is no NA and no decision to abstain."


def score_table(results: RunResults, best: TrialRecord) -> Panel:
    default, record = results.phases[-1].default, results.run.record
    columns: dict[str, Mapping[str, float]] = {"Dev": best.metrics}
    if test := record.test_scores.get(best.key):
        columns["Test"] = test
    if default and default is not best and default.state == "complete":
        columns["Trial 0, dev"] = default.metrics
    untrained = best_untrained({phase.name: phase.trials for phase in results.phases})
    if untrained and untrained is not best:
        columns["Untrained, dev"] = untrained.metrics
    rows = [
        Row([label, *(_cell(metrics, label.lower()) for metrics in columns.values()), meaning])
        for label, meaning in MEANINGS.items()
        if label.lower() in best.metrics
    ]
    notes = ["In percent, at the threshold from dev." if "threshold" in best.metrics else "As its stage reported."]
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
    """Of each classifier that won a phase, and of the winner's choice to answer or abstain."""
    counts = results.run.record.data_counts["dev"]
    support = (counts["questions"] - counts["unanswerable"], counts["unanswerable"])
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
        note = "The winner's choice to answer or abstain on dev, at its threshold."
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
    """With two classes, their recalls and sizes fix all the rest."""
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
