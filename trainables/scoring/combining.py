"""Combines the spans of several models into those of their ensemble."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainables.models.config import EnsembleRule
from trainables.scoring.predictions import Predictions, distinct_spans, keep_best_spans

SMALLEST_SHARE = 1e-6
"""The least weight that a member counts with, which keeps the mean defined when every weight is 0."""
LOWEST_SCORE = -500.0
"""The least score that a span counts with, so that its exponential stays above 0."""


class Member(NamedTuple):
    """One model's vote in an ensemble."""

    predictions: Predictions
    weight: float
    is_classifier: bool


def combine(members: Sequence[Member], rule: EnsembleRule) -> Predictions:
    """Ranks spans by their weighted mean probability, and takes the weighted mean of the log-odds as the confidence.

    Under "gated", where there are both kinds, only classifiers decide whether to answer and only solvers choose the
    span.
    """
    classifiers = [member for member in members if member.is_classifier]
    solvers = [member for member in members if not member.is_classifier]
    voters, judges = (solvers or members, classifiers or members) if rule == "gated" else (members, members)

    questions = members[0].predictions.questions
    starts, ends, scores = (
        np.hstack([getattr(voter.predictions, name) for voter in voters]) for name in ("starts", "ends", "scores")
    )
    kept = scores.shape[1] // len(voters)
    shares = np.repeat(_shares(voters), kept)
    usable = np.isfinite(scores)
    spans, which = distinct_spans(np.arange(len(questions)), starts, ends, usable)
    chances = np.bincount(which, (shares * np.exp(np.maximum(scores, LOWEST_SCORE)))[usable], len(spans))
    voted = keep_best_spans(questions, spans, np.log(chances), np.zeros(len(questions)), kept)
    return voted.with_confidence(_shares(judges) @ np.stack([judge.predictions.confidence for judge in judges]))


def _shares(members: Sequence[Member]) -> np.ndarray:
    weights = np.maximum([member.weight for member in members], SMALLEST_SHARE)
    return weights / weights.sum()
