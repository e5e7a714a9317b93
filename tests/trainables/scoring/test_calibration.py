"""Calibration and the threshold for a precision, on made-up scores whose true chances are known."""

import numpy as np
import pytest

from trainables.core.errors import InputError
from trainables.inference.confidence import Confidence
from trainables.scoring.abstaining import Choices
from trainables.scoring.calibration import Calibration, is_right, logistic
from trainables.scoring.metrics import Outcome
from trainables.scoring.precision import PrecisionCurve, Reliability
from trainables.scoring.predictions import Predictions


def overconfident(count, seed):
    """A model whose log-odds are four times too large."""
    chance = np.random.default_rng(seed)
    log_odds = chance.normal(0, 8, count)
    right = chance.random(count) < logistic(log_odds / 4)
    scores, offsets = np.tile([-0.1, -4.0], (count, 1)), np.zeros((count, 2), int)
    found = Predictions(np.arange(count), offsets, offsets + 1, scores, scores[:, 0] - log_odds)
    return found, Choices([Outcome(bool(each), True, each, each) for each in right], [], log_odds)


def test_calibration_and_a_precision_hold_on_other_questions():
    (fitted, choices), (held, held_choices) = overconfident(4000, 0), overconfident(4000, 1)
    calibrated, right = Confidence(0.0, Calibration.fit(fitted, choices)), is_right(held_choices)

    def error(confidence):
        is_answered, chances = confidence.decide(held)
        return Reliability.of(chances, is_answered == right).error

    assert error(Confidence(0.0)) > 0.1
    assert error(calibrated) < 0.03
    point = PrecisionCurve.of(calibrated.in_spans(fitted)[:, 0], is_right(choices)).point_for(0.9)
    assert right[calibrated.decide(held, point.least_confidence)[0]].mean() == pytest.approx(0.9, abs=0.03)
    assert (np.diff(calibrated.in_spans(held)) <= 0).all()


def test_a_few_right_answers_prove_no_certainty_and_scores_that_mislead_are_not_used(tmp_path):
    found, choices = overconfident(6, 0)
    all_right = Choices([Outcome(True, True, 1, 1)] * 6, [], choices.confidence)
    assert Calibration.fit(found, all_right).of_spans(found)[:, 0] == pytest.approx([7 / 8] * 6)
    backwards = Choices([Outcome(True, True, 0, float(each < 0)) for each in found.confidence], [], found.confidence)
    calibration = Calibration.fit(found, backwards)
    assert calibration.answer[1:] == pytest.approx([0] * 4, abs=1e-9)
    calibration.write(tmp_path)
    assert Calibration.read(tmp_path) == calibration


def test_the_threshold_answers_as_many_as_the_precision_allows_and_parts_no_equals():
    confidence, right = np.repeat([0.9, 0.7, 0.2], [60, 40, 100]), np.arange(200) < 95
    curve = PrecisionCurve.of(confidence, right)
    assert curve.coverage.tolist() == [0.3, 0.5, 1.0]
    assert curve.point_for(0.9) == pytest.approx((0.45, 0.95, 0.5, 100))
    assert curve.point_for(0.9).interval == pytest.approx((0.8882, 0.9785), abs=1e-4)
    assert curve.point_for(0.4).least_confidence == 0
    with pytest.raises(InputError, match=r"out of this model's reach.* is 0\.47"):
        curve.point_for(0.96)
    with pytest.raises(InputError, match=r"dev is too small.* 500 answers"):
        curve.point_for(0.99)


def test_the_calibration_error_weighs_each_tenth_by_its_size():
    reliability = Reliability.of(np.array([1.0, 0.9, 0.95, 0.1]), np.array([True, False, False, False]))
    assert reliability.error == pytest.approx(0.75 * (0.95 - 1 / 3) + 0.25 * 0.1)
