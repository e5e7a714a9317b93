"""The interval of a gain, on simulated differences whose true mean is known."""

import numpy as np
import pytest

from trainables.scoring.intervals import paired_interval


def differences(chance, documents, questions=500):
    """F1 differences around a true gain of 2, on documents that differ in size and in their own gain."""
    article = np.append(range(documents), chance.choice(documents, questions, p=chance.dirichlet([3] * documents)))
    return 2 + chance.normal(0, 6, documents)[article] + chance.normal(0, 30, (1, len(article))), article


@pytest.mark.parametrize("documents", [2, 3, 5, 10, 50])
def test_the_interval_holds_the_true_gain_95_times_in_100(documents):
    chance = np.random.default_rng(documents)
    intervals = [paired_interval(*differences(chance, documents)) for _ in range(1000)]
    assert 0.94 <= np.mean([each.low < 2 < each.high for each in intervals]) <= (0.98 if documents >= 10 else 1)


def test_one_article_proves_nothing_of_others():
    assert paired_interval(np.full((1, 500), 40.0), [0] * 500) == (40, -100, 100)


def test_a_few_questions_that_agree_prove_little():
    assert paired_interval(np.full((1, 3), 50.0), range(3)).low < 0


def test_two_seeds_that_differ_prove_little():
    interval = paired_interval(np.array([[3.5], [0.5]]).repeat(1000, axis=1), np.repeat(np.arange(20), 50))
    assert interval == pytest.approx((2, 2 - 12.706 * 1.5, 2 + 12.706 * 1.5), abs=0.01)
