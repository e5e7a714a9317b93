"""A paired bootstrap interval for the difference between two systems' F1."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

DRAWS = 4000
CONFIDENCE = 0.95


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
