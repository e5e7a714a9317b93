"""What a confidence is worth: precision against coverage, the threshold for a precision, and the calibration error."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainables.core.errors import InputError
from trainables.scoring.predictions import Scores

BINS = 10
FEWEST_ANSWERS = 30
FEWEST_MISTAKES = 5
"""A precision is fitted only on enough answers to expect this many wrong ones."""
Z_95 = 1.96


class OperatingPoint(NamedTuple):
    least_confidence: float
    precision: float
    coverage: float
    answers: int

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%, for the precision."""
        share, pull = self.precision, Z_95**2 / self.answers
        reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
        return (share + pull / 2 - reach) / (1 + pull), (share + pull / 2 + reach) / (1 + pull)


@dataclass(frozen=True)
class PrecisionCurve:
    """One point for each distinct confidence, highest first. All are shares from 0 to 1."""

    least_confidence: Scores
    precision: Scores
    """The right answers among those of at least that confidence."""
    coverage: Scores
    """Those answers among all questions."""
    questions: int

    @classmethod
    def of(cls, confidence: Scores, is_right: NDArray[np.bool_]) -> "PrecisionCurve":
        order = np.argsort(-confidence, kind="stable")
        last = np.flatnonzero(np.diff(confidence[order], append=-1.0))  # no threshold parts equal confidences
        return cls(
            confidence[order][last], is_right[order].cumsum()[last] / (last + 1), (last + 1) / len(order), len(order)
        )

    def point_for(self, target: float) -> OperatingPoint:
        """The one that answers most at this precision."""
        needed = max(FEWEST_ANSWERS, math.ceil(round(FEWEST_MISTAKES / (1 - target), 6)))
        if self.questions < needed:
            raise InputError(
                f"dev is too small to fit a precision of {target:g}: that takes at least {needed:,} answers, and it "
                f"has {self.questions:,} questions. Label more, or ask for a lower precision."
            )
        answers = np.rint(self.coverage * self.questions).astype(int)
        supported = np.where(answers >= needed, self.precision, 0.0)
        if supported.max() < target:
            raise InputError(
                f"a precision of {target:g} is out of this model's reach: its best over {needed:,} or more dev answers "
                f"is {math.floor(100 * supported.max()) / 100:.2f}. Ask for less, or train a better model."
            )
        at = np.flatnonzero(supported >= target)[-1]
        # Halfway to the next, so that rounding cannot move a dev question across it.
        least = self.least_confidence[at : at + 2].mean() if at + 1 < len(answers) else 0.0
        return OperatingPoint(float(least), float(self.precision[at]), float(self.coverage[at]), int(answers[at]))


@dataclass(frozen=True)
class Reliability:
    """One point for each tenth of the confidence that holds any prediction."""

    confidence: Scores
    right: Scores
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, confidence: Scores, is_right: NDArray[np.bool_]) -> "Reliability":
        tenth = np.unique(np.minimum((confidence * BINS).astype(int), BINS - 1), return_inverse=True)[1]
        counts = np.bincount(tenth)
        return cls(np.bincount(tenth, confidence) / counts, np.bincount(tenth, is_right) / counts, counts)

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.abs(self.confidence - self.right) @ self.counts / self.counts.sum())
