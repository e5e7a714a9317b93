"""Proposes a phase's points with one of Optuna's samplers, and never the same point twice."""

import math
import random
import warnings
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GPSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from pipeline.scheduling.scheduler import TrialProgress
from pipeline.store.trials import TrialRecord
from search_spaces.schema import (
    FEWEST_RANDOM_TRIALS,
    Conditions,
    Dimension,
    Range,
    SamplerName,
    count_values,
    extremes,
    is_used,
    values_of,
)
from trainables.core.checksums import fingerprint

MOST_RANDOM_TRIALS = 20
TRIES_FOR_A_NEW_POINT = 200
MOST_POINTS_LISTED = 20_000

Point = dict[str, Any]

optuna.logging.set_verbosity(optuna.logging.ERROR)


def distribution(dimension: Dimension) -> BaseDistribution:
    """Returns a dimension of a search space as Optuna's distribution."""
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int) and isinstance(dimension.high, int):
        return IntDistribution(dimension.low, dimension.high, log=dimension.log, step=int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log, step=dimension.step)


class Sampler:
    """Proposes points in a search space. It keeps no record of trials, so each proposal is given the earlier points."""

    def __init__(
        self,
        name: SamplerName,
        space: Mapping[str, Dimension],
        seed: int,
        defaults: Mapping[str, Any] | None = None,
        conditions: Conditions | None = None,
    ) -> None:
        self._name, self._seed, self._defaults, self._conditions = name, seed, dict(defaults or {}), conditions or {}
        self.space = {key: dimension for key, dimension in space.items() if self._can_be_used(key, space)}
        """The searched settings, without those that have no effect at any point."""
        self.distributions = {key: distribution(dimension) for key, dimension in self.space.items()}
        self._varied = {key: each for key, each in self.distributions.items() if not each.single()}

    def used(self, point: Point) -> Point:
        """Returns the point without the settings that have no effect there."""
        config = self._defaults | point
        return {key: point[key] for key in self.space if key in point and is_used(key, config, self._conditions)}

    def count_untried(self, tried: Iterable[Point]) -> float:
        """Returns how many points are left, which is infinite for a space that is too large to be listed."""
        return math.inf if self._points is None else len(self._points.keys() - map(self._key, tried))

    def propose(
        self, number: int, best_first: Sequence[Point], pending: Sequence[Point], tried: Iterable[Point], trials: int
    ) -> Point:
        """Proposes trial `number` of about `trials`. The `pending` points have no result yet, and are kept clear of."""
        seed = int(fingerprint([self._seed, number])[:8], 16)  # Or a reopened study would repeat its points.
        chance, taken = random.Random(seed), set(map(self._key, tried))
        first = {key: _draw(dimension, chance) for key, dimension in self.space.items()}
        random_trials = min(MOST_RANDOM_TRIALS, max(FEWEST_RANDOM_TRIALS, trials // 2))
        if self._name in ("tpe", "gp") and len(best_first) >= random_trials:
            first |= self._modelled(seed, best_first, pending, chance)
        # A point that was tried would tell nothing new, so one near it takes its place.
        point = first
        for attempt in range(TRIES_FOR_A_NEW_POINT if self._varied else 0):
            if self._key(point) not in taken:
                return self.used(point)
            changed = chance.sample(sorted(self._varied), 1 + attempt * len(self._varied) // TRIES_FOR_A_NEW_POINT)
            point = first | {key: _draw(self.space[key], chance) for key in changed}
        untried = [each for key, each in (self._points or {}).items() if key not in taken]
        return chance.choice(untried) if untried else self.used(point)

    def _modelled(
        self, seed: int, best_first: Sequence[Point], pending: Sequence[Point], chance: random.Random
    ) -> Point:
        """Asks Optuna's sampler for a point. It sees ranks, so that paused and finished trials can be told together."""
        trials: list[FrozenTrial] = []
        for place, point in enumerate((*best_first, *pending)):
            # A random value for an unused setting teaches the sampler nothing about it.
            whole = {key: point[key] if key in point else _draw(self.space[key], chance) for key in self._varied}
            if all(_holds(self.space[key], value) for key, value in whole.items()):  # A default may lie outside.
                trials.append(self._frozen(len(trials), whole, -place if place < len(best_first) else None))
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler: BaseSampler = (
                GPSampler(seed=seed, n_startup_trials=1)
                if self._name == "gp"
                else TPESampler(seed=seed, n_startup_trials=1, multivariate=True, constant_liar=True)
            )
        study = optuna.create_study(storage=_Snapshot(trials), sampler=sampler, direction="maximize")
        proposed = sampler.sample_relative(study, self._frozen(len(trials), {}, None), self._varied)
        return {key: each.clamp(value) if isinstance(each := self.space[key], Range) else value
                for key, value in proposed.items()}  # fmt: skip

    def _frozen(self, number: int, point: Point, value: float | None) -> FrozenTrial:
        state = TrialState.RUNNING if value is None else TrialState.COMPLETE
        return FrozenTrial(number, state, value, None, None, point, self._varied, {}, {}, {}, number)

    def _key(self, point: Point) -> Hashable:
        return tuple(self.used(point).items())

    @cached_property
    def _points(self) -> dict[Hashable, Point] | None:
        """All distinct points, or None if there are too many. A setting counts only where it is used."""
        points: list[Point] = [{}]
        deciding = {other for key in self.space for other in self._conditions.get(key, {})}
        for key in sorted(self.space, key=lambda key: key not in deciding):
            if len(points) * count_values(self.space[key]) > MOST_POINTS_LISTED:
                return None
            points = [point | {key: value} for point in points for value in values_of(self.space[key])]
        return {self._key(point): self.used(point) for point in points}

    def _can_be_used(self, key: str, space: Mapping[str, Dimension]) -> bool:
        if key not in self._conditions:
            return True
        deciding = {other for needs in self._conditions.values() for other in needs if other in space}
        options = {other: [self._defaults.get(other), *_telling_values(space[other])] for other in deciding}
        configs = (self._defaults | dict(zip(options, values, strict=True)) for values in product(*options.values()))
        return any(is_used(key, config, self._conditions) for config in configs)


class Points:
    """The points of one phase in their order: the defaults, those of a warm start, and then the sampler's."""

    def __init__(self, sampler: Sampler, defaults: Point, warm_start: Iterable[Point]) -> None:
        self.sampler = sampler
        self._queued: list[Point] = []
        for changes in [Point(), *warm_start]:
            point = sampler.used({key: defaults[key] for key in sampler.space} | changes)
            if point not in self._queued:
                self._queued.append(point)

    def count(self, trials: Mapping[int, TrialRecord]) -> float:
        """Returns how many different points the phase can have in all, which may be infinite."""
        known = [trial.params for trial in trials.values()] + self._queued[len(trials) :]
        return len(known) + self.sampler.count_untried(known)

    def choose(
        self, number: int, trials: Mapping[int, TrialRecord], progress: Sequence[TrialProgress], expected_trials: int
    ) -> Point:
        """Returns the point of the trial with this number."""
        if number < len(self._queued):
            return self._queued[number]
        ranked = [trials[each].params for each in best_first(progress)]
        pending = [trials[each.number].params for each in progress if each.status == "running" and not each.scores]
        tried = [trial.params for trial in trials.values()]
        return self.sampler.propose(number, ranked, pending, tried, expected_trials)


def best_first(trials: Sequence[TrialProgress]) -> list[int]:
    """Returns the numbers of the trials that have a result, as the sampler should rank them.

    The first rung orders all. At each later one, those that reached it exchange their places by its scores. Trials
    that diverged come last.
    """
    scored = [t for t in trials if t.status not in ("diverged", "failed") and (t.scores or t.final is not None)]
    order = sorted(scored, key=lambda trial: -trial.scores[0] if trial.scores else -math.inf)
    deepest = max((len(trial.scores) for trial in scored), default=0)
    results = [{t.number: t.scores[k] for t in scored if len(t.scores) > k} for k in range(1, deepest)]
    numbers = [trial.number for trial in order]
    for result in (*results, {trial.number: trial.final for trial in scored if trial.final is not None}):
        better = iter(sorted(result, key=result.__getitem__, reverse=True))
        numbers = [next(better) if number in result else number for number in numbers]
    return numbers + [trial.number for trial in trials if trial.status == "diverged"]


class _Snapshot(optuna.storages.InMemoryStorage):
    """Shows a sampler a list of trials. Adding them to a real storage would copy each, at every proposal."""

    def __init__(self, trials: list[FrozenTrial]) -> None:
        super().__init__()
        self._shown = trials

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        """Returns the trials that are shown."""
        return [trial for trial in self._shown if states is None or trial.state in states]

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        """Drops a sampler's notes to other processes, which are not needed."""


def _draw(dimension: Dimension, chance: random.Random) -> Any:
    if isinstance(dimension, Range) and (dimension.log or math.isinf(count_values(dimension))):
        return dimension.at(chance.random())
    if isinstance(dimension, Range):
        return dimension.clamp(dimension.low + chance.randrange(int(count_values(dimension))) * (dimension.step or 1))
    return chance.choice(dimension)


def _holds(dimension: Dimension, value: Any) -> bool:
    if isinstance(dimension, Range):
        return isinstance(value, int | float) and dimension.low <= value <= dimension.high
    return value in dimension


def _telling_values(dimension: Dimension) -> list[Any]:
    return values_of(dimension) if count_values(dimension) <= TRIES_FOR_A_NEW_POINT else extremes(dimension)
