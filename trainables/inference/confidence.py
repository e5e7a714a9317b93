"""When a model answers, and its confidence: one number between 0 and 1 for every kind of model."""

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
    curve: PrecisionCurve
    """Of each question's best span."""
    reliability: Reliability
    """Of what the model returns, be it an answer or none."""
    precision: float
    coverage: float
    """These two are at the model's own threshold."""
    is_calibrated: bool


@dataclass(frozen=True)
class Confidence:
    threshold: float
    """On the log-odds of an answer."""
    calibration: Calibration | None = None

    @classmethod
    def of(cls, model: Path) -> "Confidence":
        return cls(float(ModelRecord.read(model).threshold), Calibration.read(model))

    def rivals(self, found: Predictions, contexts: Sequence[str]) -> Predictions:
        """The spans that a confidence goes by. The methods that take no split expect these."""
        return found if self.calibration and self.calibration.counts_repeats else found.without_repeats(contexts)

    def in_spans(self, found: Predictions) -> Scores:
        """[questions, spans]. Uncalibrated, it is the chance that there is an answer, times the span's share."""
        if self.calibration is not None:
            chances = self.calibration.of_spans(found)
        else:
            chances = self._has_answer(found)[:, None] * np.exp(log_shares(found))
        return np.where(np.isfinite(found.scores), chances, 0.0)

    def in_no_answer(self, found: Predictions) -> Scores:
        chances = 1 - self._has_answer(found) if self.calibration is None else self.calibration.of_no_answer(found)
        return np.where(np.isfinite(found.scores[:, 0]), chances, 1.0)

    def accepts(self, found: Predictions, least: float | None = None) -> NDArray[np.bool_]:
        """[questions, spans]: which are good enough to give. `least` is a confidence, in place of the model's rule."""
        least = self._least if least is None else least
        if least is None:
            return np.maximum(found.scores - found.no_answer[:, None], -NEVER) > self.threshold
        return np.isfinite(found.scores) & (self.in_spans(found) >= least)

    def decide(self, found: Predictions, least: float | None = None) -> tuple[NDArray[np.bool_], Scores]:
        """For each question, whether it is answered, and the confidence in that result."""
        is_answered = self.accepts(found, least)[:, 0]
        return is_answered, np.where(is_answered, self.in_spans(found)[:, 0], self.in_no_answer(found))

    def metrics(self, found: Predictions, split: Split) -> dict[str, float]:
        choices = found.choices(split)
        if self._least is None:
            return choices.metrics(self.threshold)
        is_answered = self.decide(self.rivals(found, found.contexts(split)))[0]
        decided = replace(choices, confidence=is_answered.astype(float)).metrics(0.5)
        return decided | {
            name: choices.metrics(self.threshold)[name] for name in ("f1_area", "f1_unfitted", "threshold")
        }

    def figures(self, found: Predictions, split: Split) -> ConfidenceFigures:
        found = self.rivals(found, found.contexts(split))
        choices, (is_answered, confidence) = found.choices(split), self.decide(found)
        right, is_unanswerable = is_right(choices), np.array([not each.answerable for each in choices.forced])
        return ConfidenceFigures(
            curve=PrecisionCurve.of(
                self.in_spans(found)[:, 0], right, np.array(articles_by_question(split))[found.questions]
            ),
            reliability=Reliability.of(confidence, np.where(is_answered, right, is_unanswerable)),
            precision=float(right[is_answered].mean()) if is_answered.any() else 0.0,
            coverage=float(is_answered.mean()),
            is_calibrated=self.calibration is not None,
        )

    @property
    def _least(self) -> float | None:
        return None if self.calibration is None else self.calibration.least_confidence

    def _has_answer(self, found: Predictions) -> Scores:
        return logistic(found.confidence - self.threshold)
