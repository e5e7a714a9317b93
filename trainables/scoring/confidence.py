"""Decides when a model answers and how sure it is, and measures the precision and calibration of that confidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainables.core.errors import InputError
from trainables.core.wording import counted
from trainables.datasets.examples import Split
from trainables.models.config import ModelRecord
from trainables.scoring.calibration import Calibration, is_right, log_shares, logistic
from trainables.scoring.intervals import articles_by_question
from trainables.scoring.metrics import NEVER
from trainables.scoring.spans import NBestSpans, Scores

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
                f"and it has {counted(questions, 'question')}. Label more, or ask for a lower precision."
            )
        low, high = _wilson(self.precision, self.independent_answers)
        if low.max() < target:
            raise InputError(
                f"a precision of {target:g} is out of this model's reach: the most that "
                f"{counted(questions, 'dev question')} can vouch for is {math.floor(100 * low.max()) / 100:.2f}. "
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


@dataclass(frozen=True)
class ConfidenceFigures:
    """How well a model's confidence tells its right answers from its wrong ones, on labelled questions."""

    curve: PrecisionCurve
    """Precision against coverage, over each question's best span."""
    reliability: Reliability
    """The calibration of what the model returns, be it an answer or none."""
    precision: float
    """The share of right answers among those given at the model's own threshold."""
    coverage: float
    """The share of the questions that are answered at that threshold."""
    is_calibrated: bool


@dataclass(frozen=True)
class Confidence:
    """A model's rule for when to answer, and for turning its scores into chances."""

    threshold: float
    """The log-odds of an answer above which the model gives it."""
    calibration: Calibration | None = None

    @classmethod
    def of(cls, model: Path) -> "Confidence":
        """Reads the threshold and the calibration of a saved model."""
        return cls(float(ModelRecord.read(model).threshold), Calibration.read_if_present(model))

    def rivals(self, found: NBestSpans, contexts: Sequence[str]) -> NBestSpans:
        """Returns the spans that a confidence goes by. The methods that take no contexts or split expect these."""
        return found if self.calibration and self.calibration.counts_repeats else found.without_repeats(contexts)

    def in_spans(self, found: NBestSpans) -> Scores:
        """Returns the chance that each span is right, as [questions, spans].

        Without a calibration, this is the chance that there is an answer, times the span's share.
        """
        if self.calibration is not None:
            chances = self.calibration.of_spans(found)
        else:
            chances = self._has_answer(found)[:, None] * np.exp(log_shares(found))
        return np.where(np.isfinite(found.scores), chances, 0.0)

    def in_no_answer(self, found: NBestSpans) -> Scores:
        """Returns each question's chance of having no answer."""
        chances = 1 - self._has_answer(found) if self.calibration is None else self.calibration.of_no_answer(found)
        return np.where(np.isfinite(found.scores[:, 0]), chances, 1.0)

    def accepts(self, found: NBestSpans, least: float | None = None) -> NDArray[np.bool_]:
        """Marks the spans that are good enough to give. `least` is a confidence, in place of the model's rule."""
        least = self._least if least is None else least
        if least is None:
            return np.maximum(found.scores - found.no_answer[:, None], -NEVER) > self.threshold
        return np.isfinite(found.scores) & (self.in_spans(found) >= least)

    def decide(self, found: NBestSpans, least: float | None = None) -> tuple[NDArray[np.bool_], Scores]:
        """Returns whether each question is answered, and the confidence in that result."""
        is_answered = self.accepts(found, least)[:, 0]
        return is_answered, np.where(is_answered, self.in_spans(found)[:, 0], self.in_no_answer(found))

    def decide_in(
        self, found: NBestSpans, contexts: Sequence[str], least: float | None = None
    ) -> tuple[NDArray[np.bool_], Scores]:
        """Does as `decide`, given a model's spans as they came and the contexts that they lie in."""
        return self.decide(self.rivals(found, contexts), least)

    def metrics(self, found: NBestSpans, split: Split) -> dict[str, float]:
        """Scores the answers that the model gives under this rule."""
        choices = found.choices(split)
        by_threshold = choices.metrics(self.threshold)
        if self._least is None:
            return by_threshold
        is_answered, _ = self.decide_in(found, found.contexts(split))
        decided = replace(choices, confidence=is_answered.astype(float)).metrics(0.5)
        return decided | {name: by_threshold[name] for name in ("f1_area", "f1_unfitted", "threshold")}

    def figures(self, found: NBestSpans, split: Split) -> ConfidenceFigures:
        """Measures the confidence against the gold answers of a split."""
        found = self.rivals(found, found.contexts(split))
        choices, (is_answered, confidence) = found.choices(split), self.decide(found)
        right = is_right(choices)
        return ConfidenceFigures(
            curve=PrecisionCurve.of(
                self.in_spans(found)[:, 0], right, np.array(articles_by_question(split))[found.questions]
            ),
            reliability=Reliability.of(confidence, np.where(is_answered, right, ~choices.answerable)),
            precision=float(right[is_answered].mean()) if is_answered.any() else 0.0,
            coverage=float(is_answered.mean()),
            is_calibrated=self.calibration is not None,
        )

    @property
    def _least(self) -> float | None:
        return None if self.calibration is None else self.calibration.least_confidence

    def _has_answer(self, found: NBestSpans) -> Scores:
        return logistic(found.confidence - self.threshold)
