"""Gating, ensembles and decoding by expected F1, on small made-up predictions."""

import numpy as np
import pytest

from trainables.datasets.examples import Context, Question, Split
from trainables.scoring.metrics import classification_report
from trainables.scoring.spans import Member, choose_decoding, combine, keep_best_spans

SPLIT = Split([Context("T", "red fox")], [Question("a", "?", 0, ("fox",)), Question("b", "?", 0)])
RED, FOX, BOTH = (0, 3), (4, 7), (0, 7)


def predictions(chances, confidence):
    """The same spans for both questions."""
    spans = np.array([(row, *span) for row in (0, 1) for span in chances], dtype=int).reshape(-1, 3)
    found = keep_best_spans(np.arange(2), spans, np.log([*chances.values()] * 2), np.zeros(2))
    return found.with_confidence(np.array(confidence, dtype=float))


@pytest.mark.parametrize(
    ("chances", "texts"),
    [
        ({RED: 0.36, FOX: 0.34, BOTH: 0.3}, ["red fox", "red", "fox"]),
        ({RED: 0.8, FOX: 0.1, BOTH: 0.09}, ["red", "fox", "red fox"]),
        ({}, ["", "", ""]),
    ],
)
def test_the_span_with_the_best_expected_f1_comes_first_and_the_odds_stay(chances, texts):
    likeliest = predictions(chances, [1, -1])
    found = likeliest.by_expected_f1()
    assert ["red fox"[start:end] for start, end in zip(found.starts[0, :3], found.ends[0, :3], strict=True)] == texts
    np.testing.assert_array_equal(found.confidence, likeliest.confidence)


def test_spans_beyond_the_ten_best_do_not_change_the_answer():
    spans = np.array([(0, 0, 1), *((0, at, 100) for at in range(10, 60))])
    many, ten = (keep_best_spans(np.arange(1), spans, np.log([0.2] + [0.016] * 50), np.zeros(1), n) for n in (51, 10))
    assert many.by_expected_f1().ends[0, 0] == ten.by_expected_f1().ends[0, 0] == 1


@pytest.mark.parametrize(
    ("chances", "answer", "is_by_expected_f1"),
    [
        ({RED: 0.36, FOX: 0.34, BOTH: 0.3}, "red fox", True),
        ({FOX: 0.36, RED: 0.34, BOTH: 0.3}, "fox", False),
        ({FOX: 0.9}, "fox", False),
    ],
)
def test_expected_f1_is_chosen_only_where_it_gains(chances, answer, is_by_expected_f1):
    likeliest = predictions(chances, [1, -1])
    found, chosen = choose_decoding(likeliest, SPLIT)
    assert (found.texts(SPLIT)[0], chosen) == (answer, is_by_expected_f1)
    assert not choose_decoding(likeliest.gated_by(np.ones(2)), SPLIT)[1]


def test_the_papers_rule_forces_a_span_and_blanks_it_where_the_classifier_says_so():
    solver = predictions({FOX: 0.2}, [-5, 5])
    assert solver.metrics(SPLIT, 0)["f1"] == 0
    metrics = solver.gated_by(np.array([1.0, -1.0])).metrics(SPLIT, 0)
    assert (metrics["f1"], metrics["accuracy"]) == (100, 100)


@pytest.mark.parametrize(
    ("weights", "best", "chance"), [((1, 1), "fox", 0.4), ((9, 1), "red", 0.54), ((0, 1), "red fox", 0.6)]
)
def test_spans_go_by_their_weighted_mean_probability(weights, best, chance):
    each = predictions({RED: 0.6, FOX: 0.4}, [0, 0]), predictions({BOTH: 0.6, FOX: 0.4}, [0, 0])
    combined = combine([Member(p, weight, False) for p, weight in zip(each, weights, strict=True)], "weighted")
    assert combined.texts(SPLIT) == [best, best]
    assert np.exp(combined.scores[0, 0]) == pytest.approx(chance, abs=1e-5)


@pytest.mark.parametrize(("rule", "text", "confidence"), [("gated", "fox", [2, -2]), ("weighted", "red", [0.5, 0.5])])
def test_only_the_gated_rule_keeps_solvers_and_classifiers_to_their_jobs(rule, text, confidence):
    members = [Member(predictions({FOX: 0.5}, [-4, 8]), 1, False), Member(predictions({RED: 0.9}, [2, -2]), 3, True)]
    combined = combine(members, rule)
    assert combined.texts(SPLIT)[0] == text
    assert combined.confidence == pytest.approx(confidence)


def test_a_context_with_no_span_is_never_answered():
    combined = combine([Member(predictions({}, [3, 3]), 0, False)], "gated")
    assert combined.metrics(SPLIT, -99)["a"] == 0


def test_the_classification_report():
    report = classification_report(np.array([1, 1, 1, -1, -1.0]), np.array([True, True, False, True, False]))
    assert report == pytest.approx(
        {
            "accuracy": 60,
            "answerable_precision": 200 / 3,
            "answerable_recall": 200 / 3,
            "unanswerable_precision": 50,
            "unanswerable_recall": 50,
        }
    )
