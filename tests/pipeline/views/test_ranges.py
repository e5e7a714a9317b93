"""When a phase's trials are reason to advise a wider range."""

import numpy as np
import pytest

from pipeline.views.ranges import edge_warnings
from search_spaces.schema import Range
from tests.support.report_runs import trials_of

RANGE = Range(low=0.1, high=0.5)


def advice(values, qualities, dimension=RANGE, states=None):
    points = zip(({"dropout": float(x)} for x in values), qualities, states or ["complete"] * len(values), strict=True)
    return "".join(edge_warnings(trials_of(list(points), stage="scratch"), {"dropout": dimension}))


@pytest.mark.parametrize(("trials", "is_advised"), [(2, False), (7, False), (8, True)])
@pytest.mark.parametrize(("sign", "end"), [(1, "high"), (-1, "low")])
def test_even_a_perfect_trend_needs_eight_trials(trials, is_advised, sign, end):
    values = np.linspace(0.1, 0.5, trials)
    assert (f"is at the {end} end of its range" in advice(values, sign * values)) == is_advised


def test_pruned_trials_count_and_failed_ones_do_not():
    values = np.linspace(0.1, 0.5, 8)
    assert "8 trials show a trend" in advice(values, values, states=["pruned"] * 7 + ["complete"])
    assert not advice(values, values, states=["failed"] * 7 + ["complete"])


def test_a_setting_without_effect_is_seldom_advised_on():
    # By its place alone, the winner among three choices would be at an end two times in three.
    chance, choices = np.random.default_rng(0), [0.1, 0.3, 0.5]
    assert np.mean([bool(advice(chance.choice(choices, 12), chance.random(12), choices)) for _ in range(200)]) < 0.12


@pytest.mark.parametrize(
    ("dimension", "values", "is_advised"),
    [
        ([0.1, 0.2, 0.3], [0.3, 0.2, 0.1], True),
        ([0.1, 0.2], [0.2, 0.2, 0.1], False),
        (Range(low=0.1, high=0.3, step=0.1), [0.3, 0.2, 0.1], True),
        (Range(low=0.1, high=0.2, step=0.1), [0.2, 0.2, 0.1], False),
        (RANGE, [0.4, 0.3, 0.2], False),
        (Range(low=0.0, high=0.5), [0.4, 0.2, 0.0], False),  # Nothing lies below 0.
    ],
)
def test_the_winner_must_be_at_an_end_that_can_be_moved(dimension, values, is_advised):
    assert bool(advice(np.repeat(values, 4), range(12), dimension)) == is_advised
