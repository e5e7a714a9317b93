"""A paired bootstrap interval for the difference between two systems' F1."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainables.datasets.examples import Split

DRAWS = 4000
CONFIDENCE = 0.95
FEWEST_GROUPS = 5
"""A bootstrap over fewer gives far too narrow an interval."""


class Interval(NamedTuple):
    gain: float
    low: float
    high: float


def paired_interval(differences: NDArray[np.float64], groups: Sequence[str | int]) -> Interval:
    """From [seeds, questions]. Questions of a group go alike, so whole groups are drawn, and so are seeds."""
    group = np.unique(groups, return_inverse=True)[1]
    sums, sizes = np.stack([np.bincount(group, each) for each in differences]), np.bincount(group)
    chance, gains = np.random.default_rng(0), []
    for _ in range(DRAWS):
        seeds, drawn = (chance.integers(count, size=count) for count in sums.shape)
        gains.append(sums[seeds].mean(axis=0)[drawn].sum() / sizes[drawn].sum())
    low, high = np.quantile(gains, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    if len(differences) > 1:  # a bootstrap makes far too little of a few seeds' spread
        from scipy.stats import t  # slow to import

        by_seed = differences.mean(axis=1)
        reach = t.ppf((1 + CONFIDENCE) / 2, len(by_seed) - 1) * by_seed.std(ddof=1) / np.sqrt(len(by_seed))
        low, high = min(low, by_seed.mean() - reach), max(high, by_seed.mean() + reach)
    return Interval(float(differences.mean()), float(low), float(high))


def grouping(split: Split) -> tuple[str, Sequence[str | int]]:
    """The largest unit of which the split has enough, and each question's group in that unit."""
    groupings: dict[str, Sequence[str | int]] = {
        "articles": [split.contexts[question.context].article for question in split.questions],
        "contexts": [question.context for question in split.questions],
        "questions": range(len(split.questions)),
    }
    unit = next((unit for unit, groups in groupings.items() if len(set(groups)) >= FEWEST_GROUPS), "questions")
    return unit, groupings[unit]


def paired_gain(differences: NDArray[np.float64], split: Split) -> dict[str, Any]:
    """From [questions] or [seeds, questions]: `gain`, `low`, `high`, what was drawn (`over`), and `is_real`."""
    unit, groups = grouping(split)
    interval, count = paired_interval(np.atleast_2d(differences), groups), len(set(groups))
    return {
        **interval._asdict(),
        "over": f"{count} {unit if count > 1 else unit.removesuffix('s')}",
        "is_real": interval.low > 0 and count >= FEWEST_GROUPS,
    }
