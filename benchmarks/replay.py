"""Three ways to search, run on recorded learning curves. Time is counted in average full runs."""

import gzip
import heapq
import json
import math
import random
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from pipeline.engine.sampler import Point, Sampler, best_first
from pipeline.execution.embedded_ray import configure
from pipeline.scheduling.costs import CostModel
from pipeline.scheduling.promotion import Promotion
from pipeline.scheduling.rules import TRAINING_PER_RUNG
from pipeline.scheduling.scheduler import Decision, Limits, Scheduler, Stopping, TrialProgress
from search_spaces.schema import Phase, Range

EXAMPLES = 10_000
"""The length that a run is given for placing the rungs, which then move to a recorded step."""


class Run(NamedTuple):
    """One recorded run: its settings, its score at each step, and its costs."""

    point: Point
    scores: Sequence[float]
    training_cost: float = 1.0
    rung_cost: float = 0.0
    finish_cost: float = 0.0


@dataclass(frozen=True)
class Curves:
    """One task's recorded runs. Every setting is positive, and is searched on a log scale."""

    family: str
    shares: Sequence[float]
    """The share of a run at which each score was taken."""
    runs: Sequence[Run]
    first_rung: float | None = None
    """In place of the rung that the product would choose."""

    @classmethod
    def read(cls, path: Path) -> "Curves":
        """Reads a file of public learning curves."""
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
            stored = json.load(file)
        runs = [Run(run["point"], run["scores"]) for run in stored["runs"]]
        steps = len(runs[0].scores)
        return cls(stored["family"], [step / steps for step in range(1, steps + 1)], runs)

    @classmethod
    def read_grid(cls, path: Path) -> "Curves":
        """Reads a grid of `benchmarks.recording`, with the CPU time that its training and its evaluations took."""
        stored = json.loads(path.read_text(encoding="utf-8"))
        full_run = statistics.fmean(run["training_seconds"] + run["finish_seconds"] for run in stored["runs"])
        runs = [
            Run(
                {key: 2.0 ** values.index(run["point"][key]) for key, values in stored["axes"].items()},
                run["f1_area"],
                *(run[f"{part}_seconds"] / full_run for part in ("training", "rung", "finish")),
            )
            for run in stored["runs"]
        ]
        return cls(f"{stored['search']} grid", stored["shares"], runs)

    @cached_property
    def space(self) -> dict[str, Range]:
        """The range that the runs cover in each setting."""
        values = {key: [float(run.point[key]) for run in self.runs] for key in self.runs[0].point}
        return {key: Range(low=min(each), high=max(each), log=True) for key, each in values.items()}

    @cached_property
    def ranks(self) -> NDArray[np.float64]:
        """The runs' ranks by final score, from 0 for the best. Runs that tie share the mean of their ranks."""
        return np.asarray(rankdata([-run.scores[-1] for run in self.runs]) - 1, dtype=float)

    @cached_property
    def _places(self) -> NDArray[np.float64]:
        return np.array([self._place(run.point) for run in self.runs])

    def nearest_untried(self, point: Point, tried: Sequence[int]) -> int:
        """Returns the run that stands in for a proposed point."""
        distances = ((self._places - self._place(point)) ** 2).sum(axis=1)
        distances[list(tried)] = math.inf
        return int(distances.argmin())

    def steps(self, shares: Sequence[float], seed: int) -> list[int]:
        """Returns a recorded step for each of these rungs, and then the last.

        A rung between two steps takes either, by the seed, so that it lies in its own place on average. Always taking
        the nearest would measure another rung, and scores between steps would be less noisy than real ones.
        """
        chance, last = random.Random(f"rungs {seed}"), len(self.shares) - 1
        places = np.interp(shares, self.shares, range(last + 1))
        return sorted({math.floor(place + chance.random()) for place in places} | {last})

    def costs(self, run: int, steps: Sequence[int]) -> list[float]:
        """Returns what the run costs up to each of these steps from the one before, with its evaluation there."""
        each, shares = self.runs[run], [0.0, *(self.shares[step] for step in steps)]
        return [
            each.training_cost * (end - start) + (each.finish_cost if end == 1 else each.rung_cost)
            for start, end in pairwise(shares)
        ]

    def _place(self, point: Point) -> list[float]:
        return [bounds.place_of(point[key]) for key, bounds in self.space.items()]


class Finished(NamedTuple):
    """A run that a search took to its end."""

    run: int
    spent: float
    """The time at which it finished, which on one worker is also what the search had cost by then."""


class Trials:
    """The trials of one replayed search, with its clock and the product's sampler to propose them."""

    def __init__(self, curves: Curves, seed: int, default: int | None, steps: Sequence[int]) -> None:
        self._curves, self._default, self._steps = curves, default, steps
        self._sampler = Sampler("tpe", curves.space, seed)
        self._due: list[tuple[float, int]] = []
        """A heap of the times at which the running trials will end their stretches, with their numbers."""
        self.runs: list[int] = []
        self.costs: list[list[float]] = []
        self.progress: list[TrialProgress] = []
        self.finished: list[Finished] = []
        self.now = self.work = 0.0

    @property
    def running(self) -> int:
        """How many trials have a worker."""
        return len(self._due)

    def start(self, expected_trials: int) -> int:
        """Adds the trial that the sampler proposes, and returns its number."""
        number, run = len(self.runs), self._default
        if number or run is None:
            points = [self._curves.runs[each].point for each in self.runs]
            ranked = [points[each] for each in best_first(self.progress)]
            pending = [points[each.number] for each in self.progress if each.status == "running" and not each.scores]
            run = self._curves.nearest_untried(
                self._sampler.propose(number, ranked, pending, [], expected_trials), self.runs
            )
        self.runs.append(run)
        self.costs.append(self._curves.costs(run, self._steps))
        self.progress.append(TrialProgress(number, "running"))
        return number

    def train(self, number: int) -> None:
        """Gives a trial a worker for its next stretch."""
        trial = self.progress[number] = self.progress[number]._replace(status="running")
        heapq.heappush(self._due, (self.now + self.costs[number][len(trial.scores)], number))

    def next_arrival(self) -> TrialProgress:
        """Moves the clock on until a trial pauses at a rung or ends, and returns that trial."""
        self.now, number = heapq.heappop(self._due)
        trial = self.progress[number]
        step = self._steps[len(trial.scores)]
        score = self._curves.runs[self.runs[number]].scores[step]
        self.work += self.costs[number][len(trial.scores)]
        if step == self._steps[-1]:
            self.progress[number] = trial._replace(status="ended", final=score)
            self.finished.append(Finished(self.runs[number], self.now))
        else:
            self.progress[number] = trial._replace(
                status="paused", scores=(*trial.scores, score), arrivals=(*trial.arrivals, self.now)
            )
        return self.progress[number]

    def decide(self, scheduler: Scheduler, most_trials: int, workers: int, deadline: float) -> Decision:
        """Asks the scheduler as a phase does, and ends the trials that it prunes."""
        costs = CostModel([statistics.median(each) for each in zip(*self.costs, strict=True)])
        ends = {number: end for end, number in self._due}
        progress = []
        for trial, own in zip(self.progress, self.costs, strict=True):
            if trial.status != "ended":
                reached = len(trial.scores)
                done = 1 - (ends[trial.number] - self.now) / own[reached] if trial.number in ends else 0.0
                trial = trial._replace(pace=costs.pace(sum(own[:reached]), reached), done=done)
            progress.append(trial)
        limits = Limits(most_trials - len(self.runs), workers, costs if self.now else None, deadline - self.now)
        decision = scheduler.decide(progress, limits)
        for number in decision.prune:
            self.prune(number)
        return decision

    def prune(self, number: int) -> None:
        """Ends a trial where it stands."""
        self.progress[number] = self.progress[number]._replace(status="ended")


def promotion(
    curves: Curves, seed: int, default: int | None, deadline: float, workers: int = 1, most_trials: int | None = None
) -> Trials:
    """Replays promotion with automatic rungs, and `--trials auto` unless `most_trials` is given.

    Only a default is finished whatever it scores.
    """
    phase = Phase(stage="replay", first_rung=curves.first_rung or "auto")
    earliest = TRAINING_PER_RUNG * statistics.fmean(run.rung_cost / run.training_cost for run in curves.runs)
    steps = curves.steps([rung / EXAMPLES for rung in phase.rungs(EXAMPLES, earliest)], seed)
    baseline = None if default is None else 0
    scheduler = Promotion([curves.shares[step] for step in steps[:-1]], phase.reduction, baseline)
    trials = Trials(curves, seed, default, steps)
    decide = partial(trials.decide, scheduler, most_trials or len(curves.runs), workers, deadline)
    while trials.now < deadline:
        while trials.running < workers:
            decision = decide()
            if not decision.promote and not decision.new_trials:
                break
            expected = len(trials.runs) + decision.new_trials
            trials.train(decision.promote[0] if decision.promote else trials.start(expected))
        if not trials.running:
            break
        trial = trials.next_arrival()  # As in a phase, one that goes on at once keeps its worker.
        if trial.final is None and (trial.number == baseline or trial.number in decide().promote):
            trials.train(trial.number)
    return trials


def ours(curves: Curves, seed: int, default: int | None, budget: float) -> Iterator[Finished]:
    """Replays promotion on one worker."""
    return iter(promotion(curves, seed, default, budget).finished)


def stopping(curves: Curves, seed: int, default: int | None, budget: float) -> Iterator[Finished]:
    """Replays the product's stopping rule, which judges a trial when it arrives at a rung."""
    phase = Phase(stage="replay", first_rung=curves.first_rung or "auto", pruner="stop")
    steps = curves.steps([rung / EXAMPLES for rung in phase.rungs(EXAMPLES)], seed)
    trials = Trials(curves, seed, default, steps)
    scheduler, baseline = Stopping([], phase.reduction), None if default is None else 0
    while trials.now < budget and len(trials.runs) < len(curves.runs):
        trials.train(number := trials.start(round(2 * budget)))  # A trial costs about half of a run.
        while trials.next_arrival().final is None and (
            number == baseline or scheduler.decide(trials.progress, Limits(0)).promote
        ):
            trials.train(number)
        trials.prune(number)
    return iter(trials.finished)


def stock(curves: Curves, seed: int, default: int | None, budget: float) -> Iterator[Finished]:
    """Replays Ray's OptunaSearch and ASHAScheduler at their defaults. Only reports at rungs cost an evaluation."""
    configure()
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    space = {key: tune.loguniform(each.low, each.high) for key, each in curves.space.items() if each.low < each.high}
    first = [] if default is None else [{key: curves.runs[default].point[key] for key in space}]
    searcher: Any = OptunaSearch(metric="score", mode="max", seed=seed, points_to_evaluate=first)
    searcher.set_search_properties("score", "max", space)
    asha: Any = ASHAScheduler(metric="score", mode="max")
    reports = round(1 / curves.shares[0])
    steps = curves.steps([rung / reports for rung, _ in asha._brackets[0]._rungs if rung < reports], seed)
    tried: list[int] = []
    spent = 0.0
    while spent < budget and len(tried) < len(curves.runs):
        trial = SimpleNamespace(trial_id=str(len(tried)))
        tried.append(run := curves.nearest_untried(curves.runs[0].point | searcher.suggest(trial.trial_id), tried))
        asha.on_trial_add(None, trial)
        for step, cost in zip(steps, curves.costs(run, steps), strict=True):
            spent += cost
            result = {
                "training_iteration": round(curves.shares[step] * reports),
                "score": curves.runs[run].scores[step],
            }
            if step == steps[-1]:
                yield Finished(run, spent)
            if step == steps[-1] or asha.on_trial_result(None, trial, result) == asha.STOP:
                searcher.on_trial_complete(trial.trial_id, result)
                break
            searcher.on_trial_result(trial.trial_id, result)


POLICIES = {"ours": ours, "stopping": stopping, "stock": stock}


def good_default(curves: Curves, seed: int) -> int:
    """Draws a run from the best quarter, to stand for a search's defaults."""
    good = np.argsort(curves.ranks, kind="stable")[: max(1, len(curves.runs) // 4)]
    return int(random.Random(seed).choice(list(good)))


def relative_ranks(curves: Curves, policy: str, seed: int, has_default: bool, budgets: Sequence[float]) -> list[float]:
    """Returns, for each budget, (rank + 1) / (runs + 1) of the best run finished within it, or 1 if none was."""
    default = good_default(curves, seed) if has_default else None
    # The stock wiring knows no budget, so its shorter searches are the beginnings of its longest.
    longest = list(stock(curves, seed, default, max(budgets))) if policy == "stock" else []
    results = []
    for budget in budgets:
        finished = longest or POLICIES[policy](curves, seed, default, budget)
        ranks = [curves.ranks[each.run] for each in finished if each.spent <= budget + 1e-9]
        results.append(float(min(ranks, default=len(curves.runs)) + 1) / (len(curves.runs) + 1))
    return results


def from_share(curves: Curves, share: float) -> Curves:
    """Returns the same task with its first rung forced to this share."""
    return replace(curves, family=f"{curves.family}, first rung at {share:.0%}", first_rung=share)
