"""The 95% interval of the difference between two systems' F1, and whether that difference is real."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainables.datasets.examples import Split

TAIL = 0.025
"""The chance that luck alone lifts a whole interval above zero."""
LARGEST_GAIN = 100.0


class Interval(NamedTuple):
    """A gain in F1, with the ends of its 95% interval."""

    gain: float
    low: float
    high: float


def paired_interval(differences: NDArray[np.float64], articles: Sequence[str | int], candidates: int = 1) -> Interval:
    """Returns Student's interval for the mean of [seeds, questions] differences, with errors clustered by article.

    `candidates` is how many systems the first was chosen from on these same questions. The best of many is lucky, so
    the interval widens by Bonferroni's correction. One article says nothing of how articles differ, so its interval
    holds every possible gain.
    """
    from scipy.stats import norm, t  # slow to import

    by_question, gain, level = differences.mean(axis=0), float(differences.mean()), 1 - TAIL / max(1, candidates)
    article = np.unique(articles, return_inverse=True)[1]
    sums, sizes = np.bincount(article, by_question), np.bincount(article)
    if len(sizes) < 2:
        return Interval(gain, -LARGEST_GAIN, LARGEST_GAIN)
    # The jackknife holds for a few articles of unequal sizes, where a bootstrap is far too narrow.
    without_each = (sums.sum() - sums) / (sizes.sum() - sizes)
    reach = t.ppf(level, len(sizes) - 1) * np.sqrt((len(sizes) - 1) * np.mean((without_each - gain) ** 2))
    # A few articles can agree by chance, which must not hide the noise of their questions.
    reach = max(reach, norm.ppf(level) * np.sqrt(np.mean(by_question**2) / len(by_question)))
    if (seeds := len(differences)) > 1:
        reach = np.hypot(reach, t.ppf(level, seeds - 1) * differences.mean(axis=1).std(ddof=1) / np.sqrt(seeds))
    return Interval(gain, float(max(gain - reach, -LARGEST_GAIN)), float(min(gain + reach, LARGEST_GAIN)))


def paired_gain(differences: NDArray[np.float64], split: Split, candidates: int = 1) -> dict[str, Any]:
    """Returns the interval of [questions] or [seeds, questions] differences, as the verdict and `compare` store it."""
    articles = articles_by_question(split)
    interval, count = paired_interval(np.atleast_2d(differences), articles, candidates), len(set(articles))
    return {
        **interval._asdict(),
        "over": f"{count} article{'s' * (count > 1)}",
        "candidates": max(1, candidates),
        "is_real": interval.low > 0,
    }


def articles_by_question(split: Split) -> list[int]:
    """Returns the number of each question's article."""
    numbers = {name: number for number, name in enumerate(sorted({context.article for context in split.contexts}))}
    return [numbers[split.contexts[question.context].article] for question in split.questions]
