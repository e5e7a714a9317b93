"""The interface of a pruning rule, and the simplest rule, `pruner: stop`.

To add a rule, write one class in this file, and a search file can choose it with `pruner: NAME`. For a rule that judges
a trial as it arrives at a rung, subclass `Stopping`, with a `name`, a `cutoff` and its `pass_share`. For any other,
subclass `Scheduler`, with a `name` and a `decide`, as promotion.py does. rules.py places the rungs.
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
    """A "paused" trial awaits a decision at a rung, also if it has just arrived. "ended" is complete or pruned."""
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
        """Returns the scores that the other trials had at this trial's latest rung when this one got there.

        The baseline counts, and so does a trial that has since been pruned or has failed.
        """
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
    share_used: float = 0.0
    """How much of the phase's share of `--hours` has passed."""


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
    search that was killed goes on as it would have. A rule's docstring is its section in the manual's reference.
    """

    name: ClassVar[str]
    """The value of `pruner` that chooses this rule."""
    pauses: ClassVar[bool] = False
    """Whether the rule may leave a trial paused. A stage that cannot resume gets the stopping rule instead of it."""
    fills_time: ClassVar[bool] = False
    """Whether trials train until the phase's time ends. Where shorter ones will do, promotion takes its place."""

    shares: Sequence[float]
    """Where the rungs lie, as shares of a trial."""
    reduction: int
    """About one in this many trials should pass each rung."""
    baseline: int | None = 0
    """The trial that is never paused or pruned, because the search's gain is measured against it."""

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls) or cls.name in SCHEDULERS:
            raise TypeError(f"{cls.__name__} needs a `name` that no other rule has.")
        SCHEDULERS[cls.name] = cls

    @abstractmethod
    def decide(self, trials: Sequence[TrialProgress], limits: Limits) -> Decision:
        """Judges the paused trials. Unless the rule `pauses`, it must promote or prune each of them."""

    @property
    def pass_share(self) -> float:
        """The share of trials that passes a rung in the long run. The dry run and the time left go by it."""
        return 1 / self.reduction

    def survival(self, trials: int) -> float:
        """Returns the chance of passing a rung, for estimates of time. It is higher while few trials have arrived."""
        return min(1.0, self.pass_share + 1 / trials)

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
    """Prunes a trial at a rung unless it is in the best one in `reduction` of those that got there before it.

    This is ASHA as Ray Tune has it. Nothing pauses, but more trials run to the end. A stage that cannot resume from a
    checkpoint always gets this rule.
    """

    name = "stop"

    def cutoff(self, earlier: Sequence[float]) -> float:
        """Returns the lowest score that passes a rung, given the scores of those that got there before."""
        import numpy as np  # It is slow to import, and input errors must be quick.

        return float(np.quantile(earlier, 1 - self.pass_share)) if earlier else -math.inf

    def decide(self, trials: Sequence[TrialProgress], limits: Limits) -> Decision:
        """Judges each trial as it arrives, and starts new ones for as long as there is time."""
        paused = [trial for trial in trials if trial.status == "paused"]
        prune = [trial.number for trial in paused if trial.scores[-1] < self.cutoff(trial.scores_before(trials))]
        promote = [trial.number for trial in paused if trial.number not in prune]
        return Decision(promote, prune, limits.new_trials if limits.admits_another else 0)
