"""Calibration and the threshold for a precision, on made-up scores whose true chances are known."""

import json
from contextlib import suppress

import numpy as np
import pytest

from trainables.core.errors import InputError
from trainables.datasets.examples import Context, Question, Split
from trainables.scoring.calibration import Calibration, logistic
from trainables.scoring.confidence import Confidence, PrecisionCurve, Reliability
from trainables.scoring.spans import NBestSpans


def predicted(log_odds, scores=(-0.1, -4.0)):
    """For "x y x": the first word, and then the others in turn."""
    scores = np.tile(scores, (len(log_odds), 1))
    starts = np.tile(2 * np.arange(scores.shape[1]), (len(log_odds), 1))
    return NBestSpans(np.arange(len(log_odds)), starts, starts + 1, scores, scores[:, 0] - log_odds)


def labelled(answers):
    return Split([Context("", "x y x")], [Question("", "", 0, tuple(each)) for each in answers])


def overconfident(count, seed):
    """A model whose log-odds are four times too large, and where it is right."""
    chance = np.random.default_rng(seed)
    log_odds = chance.normal(0, 8, count)
    return predicted(log_odds), chance.random(count) < logistic(log_odds / 4)


def test_calibration_holds_on_other_questions():
    (fitted, is_right), (held, right) = overconfident(4000, 0), overconfident(4000, 1)
    calibrated = Confidence(0.0, Calibration.fit(fitted, labelled("x" * int(each) for each in is_right)))

    def error(confidence):
        is_answered, chances = confidence.decide(held)
        return Reliability.of(chances, is_answered == right).error

    assert error(Confidence(0.0)) > 0.1
    assert error(calibrated) < 0.03
    assert (np.diff(calibrated.in_spans(held)) <= 0).all()


def test_a_few_right_answers_prove_no_certainty_and_scores_that_mislead_are_not_used(tmp_path):
    found = predicted(np.array([30.0, 31, 32, 33, 34, 35]))
    assert Calibration.fit(found, labelled("xxxxxx")).of_spans(found)[:, 0] == pytest.approx([7 / 8] * 6)
    found = overconfident(6, 0)[0]
    calibration = Calibration.fit(found, labelled("x" if each < 0 else "y" for each in found.confidence))
    assert calibration.answer[1:] == pytest.approx([0] * 4, abs=1e-9)
    calibration.write(tmp_path)
    assert Calibration.read_if_present(tmp_path) == calibration


def test_a_repeat_of_the_answer_is_no_rival_except_to_a_calibration_of_format_1(tmp_path):
    def confidence(calibration, *scores):
        found, model = predicted(np.array([5.0]), scores), Confidence(0.0, calibration)
        return model.decide(model.rivals(found, ["x y x"]))[1].item()

    weights = [0.0, 0.5, 0.0, 0.0, 2.0]
    today = Calibration(answer=weights, no_answer=weights, least_confidence=None, even_odds=None, counts_repeats=False)
    for calibration in (None, today):
        assert confidence(calibration, -1.4, -4.3, -1.4) == pytest.approx(confidence(calibration, -0.1, -3))
    stored = {"format": 1, "answer": weights, "no_answer": weights, "least_confidence": None}
    (tmp_path / "calibration.json").write_text(json.dumps(stored))
    assert confidence(Calibration.read_if_present(tmp_path), -1.4, -4.3, -1.4) == pytest.approx(0.35, abs=0.01)


def answers(chance, questions, documents):
    """Confidences, and whether each answer is right. Some documents are harder than their confidences say."""
    article, log_odds = chance.integers(documents, size=questions), chance.normal(2, 2.5, questions)
    right = chance.random(questions) < logistic(log_odds + chance.normal(0, 0.5, documents)[article])
    return logistic(log_odds), right, article


@pytest.mark.parametrize(("questions", "documents"), [(100, 20), (500, 10), (500, 50), (3000, 16)])
def test_a_precision_is_reached_on_new_questions_nine_times_in_ten(questions, documents):
    chance, reached = np.random.default_rng(questions), []
    for _ in range(400):
        with suppress(InputError):
            point = PrecisionCurve.of(*answers(chance, questions, documents)).point_for(0.9)
            confidence, right, _ = answers(chance, 1000, 100)
            reached.append(right[confidence >= point.least_confidence].mean() >= 0.9)
    assert len(reached) > 150  # refusing every target must not pass
    assert np.mean(reached) >= 0.9


def test_the_threshold_answers_as_many_as_the_precision_allows_and_parts_no_equals():
    confidence, right = np.repeat([0.9, 0.7, 0.2], [60, 40, 100]), np.arange(200) < 95
    curve = PrecisionCurve.of(confidence, right, np.arange(200))
    assert curve.coverage.tolist() == [0.3, 0.5, 1.0]
    assert curve.point_for(0.88)[:4] == pytest.approx((0.45, 0.95, 0.5, 100))
    assert curve.point_for(0.88).interval == pytest.approx((0.8882, 0.9785), abs=1e-4)
    assert curve.point_for(0.9)[:4] == pytest.approx((0.8, 1, 0.3, 60))
    assert curve.point_for(0.4).coverage == 1
    with pytest.raises(InputError, match=r"out of this model's reach.* is 0\.93"):
        curve.point_for(0.96)
    with pytest.raises(InputError, match=r"dev is too small.* 381 right answers"):
        curve.point_for(0.99)


def test_the_calibration_error_weighs_each_tenth_by_its_size():
    reliability = Reliability.of(np.array([1.0, 0.9, 0.95, 0.1]), np.array([True, False, False, False]))
    assert reliability.error == pytest.approx(0.75 * (0.95 - 1 / 3) + 0.25 * 0.1)
