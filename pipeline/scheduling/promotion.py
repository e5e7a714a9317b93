"""The default pruning rule, `pruner: promote`.

This is ASHA as in its paper: trials pause at rungs, and the best are promoted. It also plans the phase to fit its time.
"""

import heapq
import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from pipeline.scheduling.scheduler import Decision, Limits, Scheduler, TrialProgress

EARLY_SHARE = 0.1
"""A rung before this share of a trial has to show that it ranks trials as the next rung does."""
LEAD_IN_PAIRS = 3
"""It has shown that once this many more pairs of trials keep their order than swap it."""
ENOUGH_WITNESSES, MOST_WITNESSES = 8, 30
"""How many trials that went on from a rung suffice to call it misleading, and how many are looked at."""
SPARE = 1
"""Paused trials that are kept beyond a rung's quota, to take the place of one that diverges."""
LEAST_REACH = 0.75
"""A trial is promoted only if the time left takes it at least this share of the way to its end."""
PLANNED_SHARE = 0.9
"""The rule plans for this share of the time left, as trials differ in speed."""
FREE_SHARE = 0.15
"""Promotions beyond the usual share count as free if they lengthen the rest of the phase by no more than this."""
LEADERS = 3
"""The best trials are often the larger models, so later stretches are planned at the slowest pace of this many."""


def quota_after(arrivals: int, reduction: int, workers: int) -> int:
    """Returns how many of the trials at a rung go on. Up to half do, where workers would otherwise stand idle."""
    return max(1, round(arrivals / reduction), min(workers, math.ceil(arrivals / 2)))


class Promotion(Scheduler):
    """Pauses every trial at each rung, and lets about one in `reduction` go on to the next.

    This is asynchronous successive halving (ASHA) with promotion. A paused trial frees its worker, and survives a
    restart. Up to half of a rung's trials go on if workers would otherwise be idle. A rung in the first 10% of training
    holds no trial back until it has been seen to predict later rungs.
    """

    name = "promote"
    pauses = True

    def decide(self, trials: Sequence[TrialProgress], limits: Limits) -> Decision:
        """Plans the largest search that fits the limits, and returns its next steps."""
        new_trials = limits.new_trials if limits.costs or limits.admits_another else 0
        planned = replace(limits, new_trials=new_trials, seconds=PLANNED_SHARE * limits.seconds)
        ladder = _Ladder(self, trials, planned)
        size = ladder.largest_size()
        kept = {trial.number for rung in ladder.plan(size) for trial in rung.worth_keeping}
        if size == ladder.most:
            ladder.fill_only_idle_workers(size)
        rungs = ladder.plan(size)
        new = ladder.new_trials(size)
        promote = ladder.due_now(rungs, new)
        if not promote and not new and limits.new_trials:  # Time ends this phase, so what is left of it is used.
            promote = ladder.runner_up(rungs)
        paused = [trial for trial in trials if trial.status == "paused"]
        has_hope = any(trial.status == "running" or trial.final is not None for trial in trials)
        if not (promote or new or has_hope) and paused:  # There must be a winner, whatever the time.
            promote = [max(paused, key=lambda trial: (len(trial.scores), trial.scores[-1])).number]
        is_over = not (promote or new or any(trial.status == "running" for trial in trials))
        prune = [t.number for t in paused if is_over or (t.number not in kept and t.number not in promote)]
        if limits.workers is None:  # The fate of a paused trial depends on the number of workers, so it stays open.
            promote, prune = [trial.number for trial in paused], []
        return Decision(promote, prune, new, ladder.seconds(size) if limits.costs else None)

    def entering(self, trials: int, workers: int) -> list[float]:
        """Returns the quota of each rung, after the number of trials that start."""
        counts = [trials - 1]
        for _ in self.shares:
            counts.append(min(counts[-1], quota_after(counts[-1], self.reduction, workers - 1)))
        return [float(count) for count in counts]


class _Rung(NamedTuple):
    """One rung in a plan, with the trials that have reached it, best first."""

    number: int
    ranking: list[TrialProgress]
    quota: int
    """How many trials pass it in all."""
    coming: int
    """How many have yet to reach it."""
    is_trusted: bool
    """Whether the rung may hold trials back."""
    is_in_reach: bool
    """Whether the time left would take a trial from here most of the way to its end."""

    @property
    def arrived(self) -> float:
        """The share of this rung's trials that have reached it."""
        return len(self.ranking) / max(1, len(self.ranking) + self.coming)

    @property
    def places(self) -> float:
        """How much of the quota will probably go to those that are here."""
        return self.quota * self.arrived

    @property
    def safe_places(self) -> int:
        """The places that can be given now.

        A promotion is wasted if later trials push the trial out of the quota, so the share that has arrived is squared.
        """
        return math.floor(self.quota * self.arrived**2 + 1e-9) if self.is_trusted else self.quota

    @property
    def worth_keeping(self) -> list[TrialProgress]:
        """The trials that stand here and may yet be promoted."""
        return [trial for trial in self.ranking[: self.quota + SPARE] if len(trial.scores) == self.number + 1]

    def paused_among(self, places: int) -> list[int]:
        """Returns the trials that are paused here, among the best so many."""
        best = self.ranking[:places] if self.is_in_reach else []
        return [trial.number for trial in best if trial.status == "paused" and len(trial.scores) == self.number + 1]

    @property
    def promotions_left(self) -> int:
        """How many more trials are expected to go on from here."""
        places = round(self.places)
        return len(self.paused_among(places)) + (min(self.coming, self.quota - places) if self.is_in_reach else 0)


class _Ladder:
    """The rungs as they stand, and plans for searches of each size. A size counts trials, the baseline aside."""

    def __init__(self, rule: Promotion, trials: Sequence[TrialProgress], limits: Limits) -> None:
        self._rule, self._limits, self._workers = rule, limits, limits.workers or 1
        rivals = [trial for trial in trials if trial.number != rule.baseline]
        sound = [trial for trial in rivals if trial.status not in ("diverged", "failed")]
        indices = range(len(rule.shares))
        self._started, self._filled = len(rivals), self._workers
        self.most = self._started + limits.new_trials
        self._running = [trial for trial in trials if trial.status == "running"]
        self._rankings = [sorted((t for t in sound if len(t.scores) > k), key=lambda t: -t.scores[k]) for k in indices]
        self._arriving = [sum(t.status == "running" and len(t.scores) == k for t in rivals) for k in indices]
        self._trusted = _trusted_rungs(trials, rule.shares)
        self._paused_pace = max([1.0, *(trial.pace for ranking in self._rankings for trial in ranking[:LEADERS])])

    def largest_size(self) -> int:
        """Returns the size of the largest search that fits the time."""
        if not self._limits.costs or self.seconds(self.most) <= self._limits.seconds:
            return self.most
        return max(1, bisect_right(range(1, self.most), self._limits.seconds, key=self.seconds))

    def fill_only_idle_workers(self, size: int) -> None:
        """Drops the extra promotions that only keep workers busy, where they would make the phase end later."""

        def seconds_with(filled: int) -> float:
            self._filled = filled
            return self.seconds(size)

        if self._limits.costs and self._workers > 1:
            counts = range(1, self._workers + 1)
            self._filled = max(1, bisect_right(counts, (1 + FREE_SHARE) * seconds_with(1), key=seconds_with))

    def new_trials(self, size: int) -> int:
        """Returns how many trials have yet to start. None starts that could not be taken to its end."""
        return max(0, size - self._started) if self._way_from(0) <= self._limits.seconds else 0

    def plan(self, size: int) -> list[_Rung]:
        """Returns each rung with its quota, in a search of this size."""
        rungs, quota, starting = [], size, self.new_trials(size)
        for index, ranking in enumerate(self._rankings):
            if self._trusted[index]:
                quota = quota_after(quota, self._rule.reduction, self._filled)
            is_in_reach = LEAST_REACH * self._way_from(index + 1) <= self._limits.seconds
            coming = starting + self._arriving[index]
            rungs.append(_Rung(index, ranking, quota, coming, self._trusted[index], is_in_reach))
            starting = rungs[-1].promotions_left
        return rungs

    def due_now(self, rungs: Sequence[_Rung], new_trials: int) -> list[int]:
        """Returns the paused trials that go on now, the most urgent first.

        A phase cannot end before its last trials have climbed every rung. So on several workers new trials start as
        early as they can, and each rung's last round of promotions is saved for the wait that follows.
        """
        # Only the workers that have come count, as an autoscaler may never bring the rest.
        present = min(self._workers, len(self._running) + 1)
        # The baseline keeps its worker to its end, so the other trials share the rest.
        shared = present - sum(trial.number == self._rule.baseline for trial in self._running)
        safe = []
        for rung in reversed(rungs):
            is_saved = shared > 1 and rung.is_trusted
            safe += rung.paused_among(rung.safe_places)[: max(0, rung.promotions_left - shared) if is_saved else None]
        if new_trials or (safe and shared <= 1):
            return safe
        # An idle worker takes the likeliest without waiting for the rest, and those with the longest way go first.
        likeliest = [number for rung in rungs for number in rung.paused_among(math.ceil(rung.places))]
        return likeliest[: max(1, self._workers - len(self._running))] if shared > 1 else likeliest

    def runner_up(self, rungs: Sequence[_Rung]) -> list[int]:
        """Returns the likeliest paused trial that an idle worker can still finish, if any, as a rung may rank wrongly.

        None goes while a rung awaits a trial, which may have a better claim to the worker.
        """
        if not self._limits.costs or len(self._running) >= self._workers or any(rung.coming for rung in rungs):
            return []
        for rung in reversed(rungs):
            for trial in rung.worth_keeping:
                if trial.status == "paused" and trial.pace * self._way_from(rung.number + 1) <= self._limits.seconds:
                    return [trial.number]
        return []

    def seconds(self, size: int) -> float:
        """Returns the time of a search of this size, by dealing its work out to the workers stretch by stretch."""
        assert self._limits.costs is not None
        costs = self._limits.costs.stretches
        busy, ends = [0.0] * max(0, self._workers - len(self._running)), [0.0] * len(costs)
        for trial in self._running:
            stretch = len(trial.scores)
            busy.append(trial.pace * costs[stretch] * (1 - trial.done))
            if trial.number == self._rule.baseline:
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
        """Returns the usual time from the start of a stretch to the end. While that is unknown, any time will do."""
        return self._limits.costs.seconds_from(stretch) if self._limits.costs else -math.inf


def _deal(busy: list[float], count: int, cost: float, ready: float) -> float:
    """Gives each of `count` jobs to the worker that is free first, in the heap `busy`. Returns when the last ends."""
    portion, end = max(1, count // (8 * len(busy))), ready
    while count > 0:
        finished = max(ready, busy[0]) + cost * min(portion, count)
        heapq.heapreplace(busy, finished)
        count, end = count - portion, max(end, finished)
    return end


def _trusted_rungs(trials: Sequence[TrialProgress], shares: Sequence[float]) -> list[bool]:
    """Says whether each rung may hold trials back. An early one may not until trials keep their order from it on.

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
    """Counts how many more pairs keep their first order than swap it, by the last rung that both have reached."""
    lead = 0
    for one, other in combinations(curves, 2):
        last = min(len(one), len(other)) - 1
        change = (one[0] - other[0]) * (one[last] - other[last])
        lead += (change > 0) - (change < 0)
    return lead
