"""Measures a confidence: precision against coverage, the threshold for a precision, and the calibration error."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainables.core.errors import InputError
from trainables.scoring.predictions import Scores

BINS = 10
Z_95 = 1.96


class OperatingPoint(NamedTuple):
    """A least confidence at which to answer, and how the dev questions that reach it were answered."""

    least_confidence: float
    precision: float
    coverage: float
    answers: int
    interval: tuple[float, float]
    """The 95% interval of the precision."""


@dataclass(frozen=True)
class PrecisionCurve:
    """Precision against coverage, with one point for each distinct confidence, highest first."""

    least_confidence: Scores
    precision: Scores
    """The share of right answers among those of at least that confidence."""
    coverage: Scores
    """The share of all questions that those answers make up."""
    answers: NDArray[np.intp]
    independent_answers: Scores
    """The effective sample size, which is smaller because answers on one article go right or wrong together."""

    @classmethod
    def of(cls, confidence: Scores, is_right: NDArray[np.bool_], articles: NDArray[np.intp]) -> "PrecisionCurve":
        """Builds the curve from each answer's confidence, whether the answer is right, and its article."""
        order = np.argsort(-confidence, kind="stable")
        last = np.flatnonzero(np.diff(confidence[order], append=-1.0))  # no threshold parts equal confidences
        article, answers = articles[order], last + 1
        by_article = np.argsort(article, kind="stable")
        earlier = np.empty_like(order)
        earlier[by_article] = np.arange(len(order)) - np.searchsorted(article[by_article], article[by_article])
        # Kish's design effect, from the pairs of answers that share an article.
        design_effect = 1 + _correlation((is_right - confidence)[order], article) * 2 * earlier.cumsum()[last] / answers
        precision = is_right[order].cumsum()[last] / answers
        return cls(confidence[order][last], precision, answers / len(order), answers, answers / design_effect)

    def point_for(self, target: float) -> OperatingPoint:
        """Finds the point that answers most while the whole interval of its precision reaches the target.

        The point where dev itself just reaches the target would miss it on new questions more often than not.
        """
        needed, questions = math.ceil(Z_95**2 * target / (1 - target)), self.answers[-1]
        if questions < needed:
            raise InputError(
                f"dev is too small to show a precision of {target:g}: that takes at least {needed:,} right answers, "
                f"and it has {questions:,} questions. Label more, or ask for a lower precision."
            )
        low, high = _wilson(self.precision, self.independent_answers)
        if low.max() < target:
            raise InputError(
                f"a precision of {target:g} is out of this model's reach: the most that {questions:,} dev questions "
                f"can vouch for is {math.floor(100 * low.max()) / 100:.2f}. "
                "Ask for less, label more, or train a better model."
            )
        at = np.flatnonzero(low >= target)[-1]
        # Halfway to the next, so that rounding cannot move a dev question across it.
        least = self.least_confidence[at : at + 2].mean() if at + 1 < len(low) else self.least_confidence[at] / 2
        figures = float(self.precision[at]), float(self.coverage[at]), int(self.answers[at])
        return OperatingPoint(float(least), *figures, (float(low[at]), float(high[at])))


def _wilson(share: Scores, count: Scores) -> tuple[Scores, Scores]:
    """Returns the ends of Wilson's 95% interval for each share."""
    pull = Z_95**2 / count
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (share + pull / 2 - reach) / (1 + pull), (share + pull / 2 + reach) / (1 + pull)


def _correlation(errors: Scores, article: NDArray[np.intp]) -> float:
    """Estimates the intraclass correlation of errors on one article, from 0 to 1, by the analysis of variance."""
    group = np.unique(article, return_inverse=True)[1]
    sizes, total = np.bincount(group), len(errors)
    if not 1 < len(sizes) < total or not errors.var():
        return 0.0
    means = np.bincount(group, errors) / sizes
    between = sizes @ (means - errors.mean()) ** 2 / (len(sizes) - 1)
    within = np.sum((errors - means[group]) ** 2) / (total - len(sizes))
    usual_size = (total - sizes @ sizes / total) / (len(sizes) - 1)
    return max(0.0, float((between - within) / (between + (usual_size - 1) * within)))


@dataclass(frozen=True)
class Reliability:
    """A reliability diagram, with one point for each tenth of the confidence that holds any prediction."""

    confidence: Scores
    right: Scores
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, confidence: Scores, is_right: NDArray[np.bool_]) -> "Reliability":
        """Bins the predictions by confidence, and takes each bin's mean confidence and share of right ones."""
        tenth = np.unique(np.minimum((confidence * BINS).astype(int), BINS - 1), return_inverse=True)[1]
        counts = np.bincount(tenth)
        return cls(np.bincount(tenth, confidence) / counts, np.bincount(tenth, is_right) / counts, counts)

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.abs(self.confidence - self.right) @ self.counts / self.counts.sum())
