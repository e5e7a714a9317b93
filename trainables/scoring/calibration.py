"""Turns a model's raw scores into the chance that it is right, by logistic regression on dev (Platt scaling)."""

import numpy as np
from numpy.typing import NDArray

from trainables.core.storage import Record
from trainables.core.upgrades import CALIBRATION_FORMAT
from trainables.datasets.examples import Split
from trainables.scoring.metrics import Choices
from trainables.scoring.spans import SPANS_KEPT, NBestSpans, Scores

RIGHT_FROM_F1 = 0.5
"""An answer is right if its F1 is at least this. Exact match would fail most good answers that are long."""
LARGEST_SCORE = 30.0
SCORE_SCALE = 3.0
OWN_SCORE = 2
"""The index of a feature that only older calibrations weigh. It falls where an answer stands twice in one window."""
RIDGE = 1.0


class Calibration(Record):
    """Two logistic regressions on a model's scores: for whether a span is right, and for whether there is none."""

    stored_as = CALIBRATION_FORMAT
    file_name = "calibration.json"

    answer: tuple[float, ...]
    """The bias and weights for the chance that a span is right."""
    no_answer: tuple[float, ...]
    """The bias and weights for the chance that the context holds no answer."""
    least_confidence: float | None
    """The confidence from which the model answers, if one was fitted for a precision. It replaces the threshold."""
    even_odds: float | None
    """The log-odds at which an answer is as likely as none, if dev has too few unanswerable questions to fit it."""
    counts_repeats: bool
    """Whether an answer's other occurrences count as its rivals, as they did in older calibrations."""

    @classmethod
    def fit(cls, predictions: NBestSpans, dev: Split) -> "Calibration":
        """Fits both regressions to a model's predictions on dev."""
        choices, has_span = predictions.choices(dev), np.isfinite(predictions.scores[:, 0])
        features = _features(predictions.without_repeats(predictions.contexts(dev)))[has_span, 0]
        features[:, OWN_SCORE] = 0
        return cls(
            answer=_regress(features, is_right(choices)[has_span]),
            no_answer=_regress(-features, ~choices.answerable[has_span]),
            least_confidence=None,
            even_odds=None if choices.has_enough_unanswerable else choices.fit_threshold(),
            counts_repeats=False,
        )

    def of_spans(self, predictions: NBestSpans) -> Scores:
        """Returns the chance that each span of each question is right."""
        chances = logistic(self.answer[0] + _features(predictions) @ self.answer[1:])
        if self.even_odds is None:
            return chances
        return chances * logistic(predictions.confidence - self.even_odds)[:, None]

    def of_no_answer(self, predictions: NBestSpans) -> Scores:
        """Returns for each question the chance that its context holds no answer."""
        if self.even_odds is not None:
            return logistic(self.even_odds - predictions.confidence)
        return logistic(self.no_answer[0] - _features(predictions)[:, 0] @ self.no_answer[1:])


def is_right(choices: Choices) -> NDArray[np.bool_]:
    """Tells for each question whether its best span is a right answer."""
    return np.array([each.answerable and each.f1 >= RIGHT_FROM_F1 for each in choices.forced])


def logistic(log_odds: Scores) -> Scores:
    """Turns log-odds into probabilities."""
    return (1 + np.tanh(log_odds / 2)) / 2  # This form cannot overflow.


def log_shares(predictions: NBestSpans) -> Scores:
    """Returns the logarithm of each span's share of the probability of its question's ten best spans."""
    scores = np.where(np.isfinite(predictions.scores[:, :1]), predictions.scores, 0.0)
    return scores - np.logaddexp.reduce(scores[:, :SPANS_KEPT], axis=1, keepdims=True)


def _features(predictions: NBestSpans) -> Scores:
    """Returns the regressions' inputs, [questions, spans, 4]. Each rises with the span's score."""
    log_odds = predictions.scores - predictions.no_answer[:, None]
    columns = [log_odds, -np.logaddexp(0, -log_odds), predictions.scores, SCORE_SCALE * log_shares(predictions)]
    return np.clip(np.stack(columns, axis=-1), -LARGEST_SCORE, LARGEST_SCORE) / SCORE_SCALE


def _regress(features: Scores, is_true: NDArray[np.bool_]) -> tuple[float, ...]:
    """Fits a bias and then weights of at least 0, so that a higher score never gives a lower chance."""
    yes, no = is_true.sum(), (~is_true).sum()
    # With Platt's soft targets, a few questions prove no certainty.
    targets = np.where(is_true, (yes + 1) / (yes + 2), 1 / (no + 2))
    used = np.ones(features.shape[1], bool)
    while len(features):
        mean = features[:, used].mean(axis=0)
        bias, *fitted = _fit_logistic(features[:, used] - mean, targets)
        weights = np.zeros(len(used))
        weights[used] = fitted
        if weights.min() >= 0:
            return (float(bias - mean @ weights[used]), *weights.tolist())
        used[weights.argmin()] = False
    return (0.0,) * (1 + len(used))


def _fit_logistic(features: Scores, targets: Scores) -> Scores:
    """Returns the bias and the weights that minimise the cross-entropy, with a ridge penalty on the weights."""
    from scipy.optimize import minimize  # It is slow to import, and answering never needs it.

    inputs = np.column_stack([np.ones(len(features)), features])
    ridge = np.array([0.0] + [RIDGE] * features.shape[1])

    def loss_and_gradient(weights: Scores) -> tuple[float, Scores]:
        log_odds = inputs @ weights
        loss = (np.logaddexp(0, log_odds) - targets * log_odds).sum() + ridge @ weights**2 / 2
        return loss, inputs.T @ (logistic(log_odds) - targets) + ridge * weights

    return minimize(loss_and_gradient, np.zeros(len(ridge)), jac=True, method="BFGS", tol=1e-9).x
