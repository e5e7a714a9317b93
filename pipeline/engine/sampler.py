"""Optuna's TPE, set up for a small budget and for being restarted."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial

from search_spaces.schema import Dimension, Range
from trainables.core.storage import fingerprint

FEWEST_RANDOM_TRIALS, MOST_RANDOM_TRIALS = 3, 10
TRIES_FOR_A_NEW_POINT = 200

Point = dict[str, Any]
Space = Mapping[str, BaseDistribution]


def distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int) and isinstance(dimension.high, int):
        return IntDistribution(dimension.low, dimension.high, log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def propose(study: Study, trial: FrozenTrial, space: Space, seed: int, budget: int, tried: Sequence[Point]) -> Point:
    """Seeded by the trial's number, or a reopened study would repeat its first points."""
    own_seed = int(fingerprint([seed, trial.number])[:8], 16)
    tpe = TPESampler(
        seed=own_seed,
        n_startup_trials=min(MOST_RANDOM_TRIALS, max(FEWEST_RANDOM_TRIALS, budget // 4)),
        multivariate=True,
        constant_liar=True,
    )
    varied = {key: each for key, each in space.items() if not each.single()}
    point, uniform = tpe.sample_relative(study, trial, varied), RandomSampler(own_seed)

    def draw(keys: Sequence[str]) -> Point:
        return {key: uniform.sample_independent(study, trial, key, space[key]) for key in keys}

    point |= draw([key for key in space if key not in point])
    # All trials share a seed, so a point that was tried would only repeat itself. One near it takes its place.
    chance, first = random.Random(own_seed), point
    for attempt in range(TRIES_FOR_A_NEW_POINT if varied else 0):
        if point not in tried:
            break
        changes = 1 + attempt * len(varied) // TRIES_FOR_A_NEW_POINT
        point = first | draw(chance.sample(sorted(varied), changes))
    return point
