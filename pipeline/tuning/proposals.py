"""Optuna's TPE, set up for a small budget and for being restarted."""

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import TPESampler

from search_spaces.schema import Dimension, Range
from trainables.storage import fingerprint

FEWEST_RANDOM_TRIALS, MOST_RANDOM_TRIALS = 3, 10


def distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int) and isinstance(dimension.high, int):
        return IntDistribution(dimension.low, dimension.high, log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def sampler(seed: int, phase: str, trial_number: int, budget: int) -> TPESampler:
    """Seeded by the trial's number, or a reopened study would repeat its first points."""
    return TPESampler(
        seed=int(fingerprint([seed, phase, trial_number])[:8], 16),
        n_startup_trials=min(MOST_RANDOM_TRIALS, max(FEWEST_RANDOM_TRIALS, budget // 4)),
        multivariate=True,
        constant_liar=True,
    )
