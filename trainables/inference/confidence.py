"""From a model's raw scores to one number between 0 and 1, which means the same for every kind of model."""

import numpy as np

from trainables.scoring.predictions import Predictions, Scores


def confidence_in(predictions: Predictions, threshold: float) -> Scores:
    """In an answer: the chance that there is one, times its share of the best spans. In none: the chance of none."""
    has_span = np.isfinite(predictions.scores[:, 0])
    lead = np.where(has_span, predictions.confidence - threshold, -np.inf)
    has_answer = (1 + np.tanh(lead / 2)) / 2  # the logistic function, in a form that cannot overflow
    scores = np.where(has_span[:, None], predictions.scores, 0.0)
    share = 1 / np.exp(scores - scores[:, :1]).sum(axis=1)
    return np.where(lead > 0, has_answer * share, 1 - has_answer)
