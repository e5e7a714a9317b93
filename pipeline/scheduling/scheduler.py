"""The interface of a pruning rule, and the simplest rule, `pruner: stop`.

To add a rule, write a subclass of `Scheduler` in this file, with a `name` and a `decide`. A search file then chooses it
with `pruner: NAME`. The other built-in rule, `pruner: promote`, is in promotion.py.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from pipeline.scheduling.costs import CostModel

SCHEDULERS: dict[str, type["Scheduler"]] = {}
"""Every pruning rule by its name. A subclass of `Scheduler` enters itself."""

Status = Literal["running", "paused", "ended", "diverged", "failed"]


class TrialProgress(NamedTuple):
    """What a scheduler knows of a trial."""

    number: int
    status: Status
    """A "paused" trial stands at a rung and awaits the scheduler's decision. An "ended" one is complete or pruned."""
    scores: tuple[float, ...] = ()
    """Its score at each rung that it has reached. Higher is better."""
    final: float | None = None
    """For a complete trial, a number that orders the complete trials as the leaderboard does. Higher is better."""
    arrivals: tuple[float, ...] = ()
    """The time at which it reached each of those rungs."""
    done: float = 0.0
    """The share of its present stretch that a running trial has behind it."""
    pace: float = 1.0
    """The time that it has taken, over the usual time to get as far."""

    def scores_before(self, trials: Sequence["TrialProgress"]) -> list[float]:
        """Returns the scores that the other trials had at this trial's latest rung when this one got there."""
        rung = len(self.scores) - 1
        reached = (other for other in trials if other.number != self.number and len(other.scores) > rung)
        return [other.scores[rung] for other in reached if other.arrivals[rung] <= self.arrivals[rung]]


@dataclass(frozen=True)
class Limits:
    """What a phase may still spend."""

    new_trials: int
    """How many more trials `--trials` and the search space allow."""
    workers: int | None = 1
    """How many trials can run at once, or None before the executor has said so."""
    costs: CostModel | None = None
    """None until the trials have reported enough."""
    seconds: float = math.inf
    """The time that is left of the phase's share of `--hours`."""
    admits_another: bool = True
    """Whether that time would take a new trial at least halfway."""


@dataclass(frozen=True)
class Decision:
    """A scheduler's next steps. A paused trial that is in neither list stays paused, and gives up its worker."""

    promote: list[int]
    """The numbers of the paused trials that go on now, the most urgent first. They come before new trials."""
    prune: list[int]
    """The numbers of the paused trials that end here."""
    new_trials: int
    """How many more trials may start."""
    seconds: float | None = None
    """From a rule that plans the whole phase, how long all that it has planned will take."""


@dataclass(frozen=True)
class Scheduler(ABC):
    """A pruning rule: it decides which trials go on from a rung, and how many new ones start.

    A rule keeps no state. The phase asks it again after every change, with all trials as the study has them, so a
    search that was killed goes on as it would have.
    """

    name: ClassVar[str]
    """The value of `pruner` that chooses this rule."""
    pauses: ClassVar[bool] = False
    """Whether the rule may leave a trial paused. A stage that cannot resume gets the stopping rule instead of it."""

    shares: Sequence[float]
    """Where the rungs lie, as shares of a trial."""
    reduction: int
    """About one in this many trials should pass each rung."""
    baseline: int | None = 0
    """The trial that is never paused or pruned, because the search's gain is measured against it."""

    def __init_subclass__(cls) -> None:
        if cls.name in SCHEDULERS:
            raise TypeError(f"{cls.__name__} needs a `name` of its own, as '{cls.name}' is taken.")
        SCHEDULERS[cls.name] = cls

    @abstractmethod
    def decide(self, trials: Sequence[TrialProgress], limits: Limits) -> Decision:
        """Judges the paused trials. Unless the rule `pauses`, it must promote or prune each of them."""

    def survival(self, trials: int) -> float:
        """Returns the chance of passing a rung, for estimates of time. It is higher while few trials have arrived."""
        return min(1.0, 1 / self.reduction + 1 / trials)

    def entering(self, trials: int, workers: int) -> list[float]:
        """Returns how many trials besides the baseline are expected to enter each stretch, for the dry run."""
        return [(trials - 1) * self.survival(trials) ** passed for passed in range(len(self.shares) + 1)]

    def seconds_left(self, trials: Sequence[TrialProgress], limits: Limits) -> float | None:
        """Estimates the rest of the phase, for a rule whose decisions do not say. None until the costs are known."""
        if not (costs := limits.costs):
            return None
        survival, running = self.survival(len(trials) + limits.new_trials), []
        for trial in (trial for trial in trials if trial.status in ("running", "paused")):
            ahead = costs.seconds_from(len(trial.scores), 1.0 if trial.number == self.baseline else survival)
            running.append(ahead - trial.done * costs.stretches[len(trial.scores)])
        work = sum(running) + limits.new_trials * costs.seconds_from(0, survival)
        return max([work / (limits.workers or 1), *running])


class Stopping(Scheduler):
    """ASHA as Ray has it: a trial goes on only if it is in the best share of those that reached its rung before it."""

    name = "stop"

    def decide(self, trials: Sequence[TrialProgress], limits: Limits) -> Decision:
        """Judges each trial as it arrives, and starts new ones for as long as there is time."""
        import numpy as np  # It is slow to import, and input errors must be quick.

        promote, prune = list[int](), list[int]()
        for trial in (trial for trial in trials if trial.status == "paused"):
            earlier = trial.scores_before(trials)
            falls_short = earlier and trial.scores[-1] < np.quantile(earlier, 1 - 1 / self.reduction)
            (prune if falls_short else promote).append(trial.number)
        return Decision(promote, prune, limits.new_trials if limits.admits_another else 0)
