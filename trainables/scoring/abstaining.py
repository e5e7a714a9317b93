"""Fits the threshold above which a model answers, and computes the metrics that need each answer's confidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainables.datasets.negatives import FEW_UNANSWERABLE
from trainables.scoring.metrics import Outcome, judge, percent, summarise
from trainables.tokenization.config import Segmentation

NEVER = 1e30
"""A threshold that no confidence reaches. It is finite, because JSON has no infinity."""
MOST_TURNED_AWAY, UNUSUAL_DEVIATIONS = 0.02, 2.05
"""The share of answerable questions that a threshold fitted without unanswerable ones may cost, and its z-score."""
STRICTEST_WITHOUT_LABELS = 2.0
"""The highest threshold, in log-odds, that is fitted without unanswerable questions.

A model that was trained on few of them leans to answering, so its own even odds are too low.
"""
FOLDS = 5
ROUNDING = 0.1
"""A margin in log-odds, so that the rounding of another device cannot move a question across the threshold."""


@dataclass(frozen=True)
class Choices:
    """How each question goes if the model answers it and if the model abstains.

    A question is answered where its confidence is above the threshold.
    """

    forced: list[Outcome]
    abstained: list[Outcome]
    confidence: NDArray[np.float64]

    @classmethod
    def judge(
        cls,
        spans: Sequence[str],
        confidence: NDArray[np.float64],
        answers: Sequence[Sequence[str]],
        contexts: Sequence[str] = (),
        segmentation: Segmentation = "unicode",
    ) -> "Choices":
        """Judges each span, and giving no answer, against its question's gold answers."""
        questions = zip(spans, answers, contexts or [""] * len(spans), strict=True)
        both = [[judge(each, gold, context, segmentation) for each in (span, "")] for span, gold, context in questions]
        return cls([yes for yes, _ in both], [no for _, no in both], confidence)

    @property
    def answerable(self) -> NDArray[np.bool_]:
        """Whether each question has a gold answer."""
        return np.array([outcome.answerable for outcome in self.forced], dtype=bool)

    def select(self, rows: NDArray[np.intp]) -> "Choices":
        """Returns the choices of these rows."""
        return Choices([self.forced[row] for row in rows], [self.abstained[row] for row in rows], self.confidence[rows])

    def f1_curve(self) -> NDArray[np.float64]:
        """Returns the F1 when the 0, 1, ... N most confident questions are answered."""
        gains = np.array([yes.f1 - no.f1 for yes, no in zip(self.forced, self.abstained, strict=True)])
        gained = np.concatenate([[0.0], gains[np.argsort(-self.confidence, kind="stable")].cumsum()])
        return percent([o.f1 for o in self.abstained]) + 100 * gained / len(gains)

    def fit_threshold(self) -> float:
        """Returns the threshold with the best F1, unless too few of these questions lack an answer to find it.

        Answering always would then score best here, and fail on the first text that holds no answer. So the threshold
        is then the highest that answers nearly all questions like these.
        """
        best = self._best_threshold()
        return best if self.has_enough_unanswerable else max(best, self._threshold_without_labels())

    @property
    def has_enough_unanswerable(self) -> bool:
        """Whether enough questions lack an answer to fit a threshold by F1."""
        return int((~self.answerable).sum()) >= FEW_UNANSWERABLE * len(self.forced)

    def _threshold_without_labels(self) -> float:
        answerable = self.confidence[self.answerable & (self.confidence > -NEVER)]
        if not len(answerable):
            return 0.0
        # A new question falls below the k-th lowest of n with a chance of k in n + 1.
        if rank := int(MOST_TURNED_AWAY * (len(answerable) + 1)):
            lowest = np.sort(answerable)[rank - 1]
        else:
            lowest = min(answerable.min(), answerable.mean() - UNUSUAL_DEVIATIONS * answerable.std())
        return float(min(STRICTEST_WITHOUT_LABELS, lowest - ROUNDING))

    def _best_threshold(self) -> float:
        if self.answerable.all():
            return -NEVER
        descending = np.sort(self.confidence)[::-1]
        thresholds = np.concatenate([[NEVER], (descending[:-1] + descending[1:]) / 2, [-NEVER]])
        # No threshold separates two questions of equal confidence.
        separable = np.concatenate([[True], descending[:-1] > descending[1:], [True]])
        return float(thresholds[np.where(separable, self.f1_curve(), -np.inf).argmax()])

    def at(self, threshold: float) -> list[Outcome]:
        """Returns how each question goes at this threshold."""
        options = zip(self.forced, self.abstained, self.confidence, strict=True)
        return [yes if confidence > threshold else no for yes, no, confidence in options]

    def metrics(self, threshold: float | None = None) -> dict[str, float]:
        """Returns all metrics at `threshold`, or else at the one that is best on these questions."""
        threshold = self.fit_threshold() if threshold is None else threshold
        return {
            **summarise(self.at(threshold)),
            "forced_f1": percent([o.f1 for o in self.forced if o.answerable]),
            "f1_area": float(self.f1_curve().mean()),
            "f1_unfitted": percent([o.f1 for o in self.at(0.0)]),
            "abstain_f1": percent([o.f1 for o in self.abstained]),
            "questions": float(len(self.forced)),
            "threshold": threshold,
        }


def cross_validated(candidates: Sequence[Choices], articles: Sequence[int]) -> list[Outcome]:
    """Returns how each question goes under the candidate and threshold that are best on the other folds of articles."""
    folds, outcomes = np.unique(articles, return_inverse=True)[1] % FOLDS, candidates[0].at(0.0)
    for fold in np.unique(folds) if folds.any() else ():  # one article leaves nothing to choose on
        others = np.flatnonzero(folds != fold)
        fitted = [each.at(each.select(others).fit_threshold()) for each in candidates]
        best = max(fitted, key=lambda each: sum(each[row].f1 for row in others))
        outcomes = [new if own == fold else old for new, old, own in zip(best, outcomes, folds, strict=True)]
    return outcomes


def classification_report(log_odds: NDArray[np.float64], answerable: NDArray[np.bool_]) -> dict[str, float]:
    """Returns the accuracy, precision and recall of a classifier's own decision at even odds, as in paper 2."""
    says_answerable = log_odds > 0
    right = says_answerable == answerable
    report = {"accuracy": percent(right.tolist())}
    for name, side in (("answerable", True), ("unanswerable", False)):
        report[f"{name}_precision"] = percent(right[says_answerable == side].tolist())
        report[f"{name}_recall"] = percent(right[answerable == side].tolist())
    return report
