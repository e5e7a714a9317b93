"""Decides when a model answers, and gives its confidence as one number from 0 to 1 for every kind of model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainables.datasets.examples import Split
from trainables.models.kinds import ModelRecord
from trainables.scoring.abstaining import NEVER
from trainables.scoring.calibration import Calibration, is_right, log_shares, logistic
from trainables.scoring.intervals import articles_by_question
from trainables.scoring.precision import PrecisionCurve, Reliability
from trainables.scoring.predictions import Predictions, Scores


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
        return cls(float(ModelRecord.read(model).threshold), Calibration.read(model))

    def rivals(self, found: Predictions, contexts: Sequence[str]) -> Predictions:
        """Returns the spans that a confidence goes by. The methods that take no contexts or split expect these."""
        return found if self.calibration and self.calibration.counts_repeats else found.without_repeats(contexts)

    def in_spans(self, found: Predictions) -> Scores:
        """Returns the chance that each span is right, as [questions, spans].

        Without a calibration, this is the chance that there is an answer, times the span's share.
        """
        if self.calibration is not None:
            chances = self.calibration.of_spans(found)
        else:
            chances = self._has_answer(found)[:, None] * np.exp(log_shares(found))
        return np.where(np.isfinite(found.scores), chances, 0.0)

    def in_no_answer(self, found: Predictions) -> Scores:
        """Returns each question's chance of having no answer."""
        chances = 1 - self._has_answer(found) if self.calibration is None else self.calibration.of_no_answer(found)
        return np.where(np.isfinite(found.scores[:, 0]), chances, 1.0)

    def accepts(self, found: Predictions, least: float | None = None) -> NDArray[np.bool_]:
        """Marks the spans that are good enough to give. `least` is a confidence, in place of the model's rule."""
        least = self._least if least is None else least
        if least is None:
            return np.maximum(found.scores - found.no_answer[:, None], -NEVER) > self.threshold
        return np.isfinite(found.scores) & (self.in_spans(found) >= least)

    def decide(self, found: Predictions, least: float | None = None) -> tuple[NDArray[np.bool_], Scores]:
        """Returns whether each question is answered, and the confidence in that result."""
        is_answered = self.accepts(found, least)[:, 0]
        return is_answered, np.where(is_answered, self.in_spans(found)[:, 0], self.in_no_answer(found))

    def decide_in(
        self, found: Predictions, contexts: Sequence[str], least: float | None = None
    ) -> tuple[NDArray[np.bool_], Scores]:
        """Does as `decide`, given a model's spans as they came and the contexts that they lie in."""
        return self.decide(self.rivals(found, contexts), least)

    def metrics(self, found: Predictions, split: Split) -> dict[str, float]:
        """Scores the answers that the model gives under this rule."""
        choices = found.choices(split)
        by_threshold = choices.metrics(self.threshold)
        if self._least is None:
            return by_threshold
        is_answered, _ = self.decide_in(found, found.contexts(split))
        decided = replace(choices, confidence=is_answered.astype(float)).metrics(0.5)
        return decided | {name: by_threshold[name] for name in ("f1_area", "f1_unfitted", "threshold")}

    def figures(self, found: Predictions, split: Split) -> ConfidenceFigures:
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

    def _has_answer(self, found: Predictions) -> Scores:
        return logistic(found.confidence - self.threshold)
