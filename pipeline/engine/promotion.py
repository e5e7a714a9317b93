"""ASHA as in its paper: trials pause at rungs, and the best are promoted. It keeps no state, so a restart loses none.

A rung cuts a trial into stretches. Stretch 0 leads to the first rung, and the last one to the trial's end.
"""

import heapq
import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, NamedTuple

EARLY_SHARE = 0.1
"""A rung before this share of a trial has to show that it ranks trials as the next rung does."""
LEAD_IN_PAIRS = 3
"""It has shown that once this many more pairs of trials keep their order than swap it."""
ENOUGH_WITNESSES, MOST_WITNESSES = 8, 30
SPARE = 1
"""Paused trials that are kept beyond a rung's quota, to take the place of one that diverges."""
LEAST_REACH = 0.75
"""A trial is promoted only if the time left takes it at least this share of the way to its end."""
PLANNED_SHARE = 0.95
"""Callers plan for this share of the time left, as trials differ in speed."""
FREE_SHARE = 0.15
"""Promotions beyond the usual share count as free if they lengthen the rest of the phase by no more than this."""
SLOWEST_PACE = 1.5
LEADERS = 3
"""The best trials are often the larger models, so later stretches are planned at the slowest pace of this many."""

Status = Literal["running", "paused", "ended", "diverged", "failed"]


class TrialProgress(NamedTuple):
    """What the scheduler and the sampler know of a trial."""

    number: int
    status: Status
    scores: tuple[float, ...] = ()
    """At each rung that it has reached. Higher is better."""
    final: float | None = None
    done: float = 0.0
    """The share of its present stretch that a running trial has behind it."""
    pace: float = 1.0
    """The time that it has taken, over the usual time to get as far."""


@dataclass(frozen=True)
class Limits:
    new_trials: int
    """How many more may start."""
    workers: int = 1
    costs: Sequence[float] | None = None
    """The seconds that each stretch takes, once that is known."""
    seconds: float = math.inf


@dataclass(frozen=True)
class Decision:
    promote: list[int]
    """The paused trials that may go on now, the most urgent first. They come before new trials."""
    new_trials: int
    prune: list[int]
    """The paused trials that can no longer be promoted."""
    seconds: float | None
    """How long all that is planned will take."""


def with_pace(trial: TrialProgress, seconds: float, costs: Sequence[float]) -> TrialProgress:
    """`seconds` is what the trial took up to its last rung. Its start may be slow by chance, so the pace is capped."""
    usual = sum(costs[: len(trial.scores)])
    return trial._replace(pace=min(SLOWEST_PACE, seconds / usual)) if usual else trial


def quota_after(arrivals: int, reduction: int, workers: int) -> int:
    """How many of the trials at a rung go on. Up to half do, where workers would otherwise stand idle."""
    return max(1, round(arrivals / reduction), min(workers, math.ceil(arrivals / 2)))


@dataclass(frozen=True)
class Promoter:
    shares: Sequence[float]
    """Where the rungs lie, as shares of a trial."""
    reduction: int
    baseline: int | None = 0
    """The trial that never pauses, because the search's gain is measured against it. It takes no other's place."""

    def decide(self, trials: Sequence[TrialProgress], limits: Limits) -> Decision:
        """Plans the largest search that fits the limits, and returns its next steps."""
        ladder = _Ladder(self, trials, limits)
        size = ladder.largest_size()
        kept = {trial.number for rung in ladder.plan(size) for trial in rung.worth_keeping}
        if size == ladder.most:
            ladder.fill_only_idle_workers(size)
        rungs = ladder.plan(size)
        new = ladder.new_trials(size)
        promote = [number for rung in reversed(rungs) for number in rung.paused_among(rung.safe_places)]
        if not promote and not new:  # a worker would idle, so it takes the likeliest without waiting for the rest
            promote = [number for rung in rungs for number in rung.paused_among(math.ceil(rung.places))]
        paused = [trial for trial in trials if trial.status == "paused"]
        has_hope = any(trial.status == "running" or trial.final is not None for trial in trials)
        if not (promote or new or has_hope) and paused:  # there must be a winner, whatever the time
            promote = [max(paused, key=lambda trial: (len(trial.scores), trial.scores[-1])).number]
        is_over = not (promote or new or any(trial.status == "running" for trial in trials))
        prune = [t.number for t in paused if is_over or (t.number not in kept and t.number not in promote)]
        return Decision(promote, new, prune, ladder.seconds(size) if limits.costs else None)


class _Rung(NamedTuple):
    number: int
    ranking: list[TrialProgress]
    quota: int
    """How many trials pass it in all."""
    coming: int
    """How many have yet to reach it."""
    is_trusted: bool
    is_in_reach: bool

    @property
    def arrived(self) -> float:
        return len(self.ranking) / max(1, len(self.ranking) + self.coming)

    @property
    def places(self) -> float:
        """How much of the quota will probably go to those that are here."""
        return self.quota * self.arrived

    @property
    def safe_places(self) -> int:
        """Fewer, because a promotion is wasted if later trials push the trial out of the quota."""
        return math.floor(self.quota * self.arrived**2 + 1e-9) if self.is_trusted else self.quota

    @property
    def worth_keeping(self) -> list[TrialProgress]:
        return [trial for trial in self.ranking[: self.quota + SPARE] if len(trial.scores) == self.number + 1]

    def paused_among(self, places: int) -> list[int]:
        best = self.ranking[:places] if self.is_in_reach else []
        return [trial.number for trial in best if trial.status == "paused" and len(trial.scores) == self.number + 1]

    @property
    def promotions_left(self) -> int:
        places = round(self.places)
        return len(self.paused_among(places)) + (min(self.coming, self.quota - places) if self.is_in_reach else 0)


class _Ladder:
    """The rungs as they stand. A search's size is its number of trials, the baseline aside."""

    def __init__(self, promoter: Promoter, trials: Sequence[TrialProgress], limits: Limits) -> None:
        self._promoter, self._limits = promoter, limits
        rivals = [trial for trial in trials if trial.number != promoter.baseline]
        sound = [trial for trial in rivals if trial.status not in ("diverged", "failed")]
        indices = range(len(promoter.shares))
        self._started, self._filled = len(rivals), limits.workers
        self.most = self._started + limits.new_trials
        self._running = [trial for trial in trials if trial.status == "running"]
        self._rankings = [sorted((t for t in sound if len(t.scores) > k), key=lambda t: -t.scores[k]) for k in indices]
        self._arriving = [sum(t.status == "running" and len(t.scores) == k for t in rivals) for k in indices]
        self._trusted = _trusted_rungs(trials, promoter.shares)
        self._paused_pace = max([1.0, *(trial.pace for ranking in self._rankings for trial in ranking[:LEADERS])])

    def largest_size(self) -> int:
        if not self._limits.costs or self.seconds(self.most) <= self._limits.seconds:
            return self.most
        return max(1, bisect_right(range(1, self.most), self._limits.seconds, key=self.seconds))

    def fill_only_idle_workers(self, size: int) -> None:
        """Lowers the quotas that are there to fill the workers, where they would make the phase end later."""

        def seconds_with(filled: int) -> float:
            self._filled = filled
            return self.seconds(size)

        if self._limits.costs and self._limits.workers > 1:
            counts = range(1, self._limits.workers + 1)
            self._filled = max(1, bisect_right(counts, (1 + FREE_SHARE) * seconds_with(1), key=seconds_with))

    def new_trials(self, size: int) -> int:
        """None starts that could not be taken to its end."""
        return max(0, size - self._started) if self._way_from(0) <= self._limits.seconds else 0

    def plan(self, size: int) -> list[_Rung]:
        rungs, quota, starting = [], size, self.new_trials(size)
        for index, ranking in enumerate(self._rankings):
            if self._trusted[index]:
                quota = quota_after(quota, self._promoter.reduction, self._filled)
            is_in_reach = LEAST_REACH * self._way_from(index + 1) <= self._limits.seconds
            coming = starting + self._arriving[index]
            rungs.append(_Rung(index, ranking, quota, coming, self._trusted[index], is_in_reach))
            starting = rungs[-1].promotions_left
        return rungs

    def seconds(self, size: int) -> float:
        """Deals the work out to the workers, one stretch after another."""
        costs = self._limits.costs
        assert costs is not None
        busy, ends = [0.0] * max(0, self._limits.workers - len(self._running)), [0.0] * len(costs)
        for trial in self._running:
            stretch = len(trial.scores)
            busy.append(trial.pace * costs[stretch] * (1 - trial.done))
            if trial.number == self._promoter.baseline:
                busy[-1] += trial.pace * self._way_from(stretch + 1)
            else:
                ends[stretch] = max(ends[stretch], busy[-1])
        heapq.heapify(busy)
        ready = 0.0
        counts = [self.new_trials(size), *(rung.promotions_left for rung in self.plan(size))]
        planned = [costs[0], *(self._paused_pace * cost for cost in costs[1:])]
        for count, cost, end in zip(counts, planned, ends, strict=True):
            ready = max(end, _deal(busy, count, cost, ready))
        # The baseline is cut short by the deadline itself, and fewer other trials would not help it.
        return max(ready, min(max(busy), self._limits.seconds))

    def _way_from(self, stretch: int) -> float:
        """The usual time from the start of this stretch to the end. While it is unknown, any time will do."""
        return sum(self._limits.costs[stretch:]) if self._limits.costs else -math.inf


def _deal(busy: list[float], count: int, cost: float, ready: float) -> float:
    """Gives each of `count` jobs to the worker that is free first, in the heap `busy`. Returns when the last ends."""
    portion, end = max(1, count // (8 * len(busy))), ready
    while count > 0:
        finished = max(ready, busy[0]) + cost * min(portion, count)
        heapq.heapreplace(busy, finished)
        count, end = count - portion, max(end, finished)
    return end


def _trusted_rungs(trials: Sequence[TrialProgress], shares: Sequence[float]) -> list[bool]:
    """Whether each rung may hold trials back. An early one may not until trials keep their order from it on.

    A rung that proves misleading puts the next in doubt too. The last is always trusted, as only the end could test it.
    """
    trusted, is_in_doubt = [], False
    for rung, share in enumerate(shares[:-1]):
        witnesses = [trial.scores[rung:] for trial in trials if len(trial.scores) > rung + 1][:MOST_WITNESSES]
        # Scores that fall toward the next rung do not measure learning yet, whatever their order.
        is_falling = 2 * sum(scores[1] < scores[0] for scores in witnesses) > len(witnesses)
        has_ranked = not is_falling and _lead(witnesses) >= LEAD_IN_PAIRS
        trusted.append(has_ranked or not (is_in_doubt or share < EARLY_SHARE))
        is_in_doubt = not trusted[-1] and (is_falling or len(witnesses) >= ENOUGH_WITNESSES)
    return [*trusted, True]


def _lead(curves: Sequence[tuple[float, ...]]) -> int:
    """How many more pairs keep their first order than swap it, by the last rung that both have reached."""
    lead = 0
    for one, other in combinations(curves, 2):
        last = min(len(one), len(other)) - 1
        change = (one[0] - other[0]) * (one[last] - other[last])
        lead += (change > 0) - (change < 0)
    return lead


def best_first(trials: Sequence[TrialProgress]) -> list[int]:
    """The numbers of the trials that have a result, as the sampler should rank them. Those that diverged are last.

    The first rung orders all. At each later one, those that reached it exchange their places by its scores.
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
