"""How long work takes, and how `--hours` is shared out.

The rungs cut a trial into stretches. Stretch 0 leads to the first rung, and the last stretch to the trial's end.
`CostModel` holds the usual seconds of each. The dry run, `--hours`, promotion and the time left all go by it.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Self

from pipeline.store.trials import TrialRecord
from trainables.core.job import Timing
from trainables.core.settings import StageConfig
from trainables.training.config import TrainingConfig

MOST_TRIALS_TIMED = 20
SLOWEST_PACE = 1.5
CLOSING_SHARE, CLOSING_SECONDS = 0.03, 10.0
"""The larger of these two is kept back from `--hours` for the verdict and the tracker."""
SHARE_FOR_EACH_SEED, MOST_CLOSING_SHARE = 0.02, 0.3
MOST_TIME_FOR_SCORING = 0.5
"""The share of the time left that scoring on test may take from training."""
FEWEST_FOLDS, USUAL_FOLDS, MOST_FOLDS = 2, 4, 12
"""The numbers of folds of train: the least, that of a run without `--hours`, and the most unless more run at once."""
SHORTEST_FOLD = 0.7
"""The share of its length that a fold may be cut to, so that one more round of folds fits."""
SECONDS_TO_START = 10.0
"""The time that a phase's workers take to start and import."""
SHARED_FROM, SHARED_BELOW = 1.15, 1.7
"""The time left, in whole trials, that the last two trials of a soup share. With less, each would be too short."""
SPARE_LENGTH = 1.3
"""The length of a trial that fills the time, over the examples that a timing expects, as machines vary."""


def rung_evaluation_cost(config: StageConfig, dev_questions: int) -> int:
    """Returns the work of evaluating at one rung, counted in questions that are only scored."""
    return config.evaluation_cost(min(dev_questions, getattr(config, "rung_questions", dev_questions)))


@dataclass(frozen=True)
class CostModel:
    """The usual seconds that a trial of one phase takes for each stretch, with the evaluation at its end."""

    stretches: Sequence[float]

    @classmethod
    def from_reports(cls, trials: Sequence[TrialRecord], stops: Sequence[int], finish_cost: float) -> Self | None:
        """Measures a phase under way. Returns None until its trials have reported enough.

        `stops` are the examples at each rung and at the end. A stretch that no trial has done is worked out from the
        speed of training, and the last one ends with `finish_cost` evaluations.
        """
        steps = [
            (after.report, _trained(trial, after.report.examples) - _trained(trial, before.report.examples))
            for trial in trials[:MOST_TRIALS_TIMED]
            for before, after in pairwise(trial.entries)  # A trial's first report also holds its set-up.
            if after.report.examples > before.report.examples
        ]
        speeds = [report.seconds / examples for report, examples in steps if report.kind == "progress" and examples]
        per_example = median(speeds) if speeds else None
        extra = [report.seconds - examples * (per_example or 0) for report, examples in steps if report.kind == "rung"]
        evaluation = max(0.0, median(extra)) if extra and speeds else 0.0
        costs: list[float] = []
        for start, end in pairwise((0, *stops)):
            times = (trial.seconds_at for trial in trials if trial.state in ("running", "pruned", "complete"))
            if measured := [at[end] - at.get(start, 0) for at in times if end in at]:
                costs.append(median(measured))
            elif per_example is not None:
                costs.append(per_example * (end - start) + evaluation * (finish_cost if end == stops[-1] else 1))
            elif costs:
                costs.append(sum(costs) * (end - start) / start)
            else:
                return None
        return cls(costs)

    @classmethod
    def from_rehearsal(
        cls, timing: Timing, evaluated: int, config: StageConfig, rungs: Sequence[int], dev_questions: int
    ) -> Self:
        """Scales up the reports of a dry run's short trial, whose evaluation was `evaluated` questions' work."""
        per_question = timing.evaluation_seconds / evaluated
        at_rung = per_question * rung_evaluation_cost(config, dev_questions)
        per_example, at_end = timing.example_seconds, per_question * config.evaluation_cost(dev_questions)
        if isinstance(config, TrainingConfig):
            per_example += at_rung / config.evaluate_every if config.evaluate_every else 0
            at_end += at_rung if config.keep_best else 0
        stretches = pairwise((0, *rungs, config.examples))
        return cls([per_example * (end - start) + (at_rung if end in rungs else at_end) for start, end in stretches])

    def seconds_from(self, stretch: int, survival: float = 1.0) -> float:
        """Returns the time from the start of a stretch to the end, if each rung ahead is passed with this chance."""
        return sum(cost * survival**passed for passed, cost in enumerate(self.stretches[stretch:]))

    def pace(self, seconds: float, rungs_reached: int) -> float:
        """Returns a trial's time to its last rung over the usual. It is capped, as a start may be slow by chance."""
        usual = sum(self.stretches[:rungs_reached])
        return min(SLOWEST_PACE, seconds / usual) if usual else 1.0

    def phase_seconds(self, entering: Sequence[float], workers: int) -> float:
        """Returns the time of a whole phase, given how many trials besides trial 0 enter each stretch."""
        whole = self.seconds_from(0)
        work = whole + sum(count * cost for count, cost in zip(entering, self.stretches, strict=True))
        # The workers finish unevenly, by about half a trial.
        return max(whole, (work + min(workers - 1, entering[0]) * whole / 2) / workers)


def _trained(trial: TrialRecord, examples: int) -> int:
    """Rounds examples up to whole batches, as a short trial reports more often than it takes a step."""
    batch = trial.config.get("batch_size")
    return examples + -examples % batch if isinstance(batch, int) and batch > 0 else examples


def fit_folds(
    source: TrialRecord, length: int, seconds: float, at_once: int, most: int, size: float
) -> tuple[int, float] | None:
    """Returns how many folds to train in this time at the speed of `source`, and how many examples each can afford.

    `length` is the examples that a fold should have, and `size` is that of all folds together, in dev splits. Folds
    come in whole rounds, which keep every worker busy. Returns None if too few would fit.
    """
    if math.isinf(seconds):
        return min(most, max(USUAL_FOLDS, at_once)), math.inf
    seconds -= SECONDS_TO_START
    steps = [(b.report.examples - a.report.examples, b.report) for a, b in pairwise(source.entries)]
    timed = [(examples, report.seconds) for examples, report in steps if report.kind == "progress"]
    # The mean is taken, as a short trial's steps fall unevenly between its reports.
    examples, spent = map(sum, zip(*timed or [(source.examples, source.seconds)], strict=True))
    per_example = spent / examples
    loading, scoring = source.entries[0].report.seconds, source.entries[-1].report.seconds
    rounds = round(seconds / (loading + per_example * length + scoring))
    count = min(most, max(MOST_FOLDS, at_once), max(FEWEST_FOLDS, max(1, rounds) * at_once))
    while count >= FEWEST_FOLDS:
        overhead = loading + scoring * max(1.0, size / count)
        affordable = (seconds / math.ceil(count / at_once) - overhead) / per_example
        if affordable >= SHORTEST_FOLD * length:
            return count, affordable
        count -= 1
    return None


@dataclass(frozen=True)
class PhaseBudget:
    """One phase's share of `--hours`, by `time.time`."""

    start: float
    deadline: float

    @property
    def seconds(self) -> float:
        """The whole length of the share."""
        return self.deadline - self.start

    @property
    def share_used(self) -> float:
        """How much of the time has passed, which is all of it if there was none."""
        return (time.time() - self.start) / self.seconds if self.seconds > 0 else 1.0

    def first_part(self, share: float) -> "PhaseBudget":
        """Returns the budget that ends after this share of the time."""
        return PhaseBudget(self.start, self.start + share * self.seconds)

    def admits_another(self, trials: Sequence[TrialRecord]) -> bool:
        """Says whether a new trial could get halfway. The first trial always starts, so that there is a winner."""
        usual = min((trial.seconds for trial in trials if trial.state == "complete"), default=self.seconds / 2)
        return not trials or self.deadline - time.time() > usual / 2

    def deadline_before_another(self, trials: Sequence[TrialRecord]) -> float:
        """Returns the deadline of a trial that starts now, and that another is to follow.

        Where a whole trial would leave too little time for the next, the two share that time equally.
        """
        left = self.deadline - time.time()
        whole = min((t.seconds for t in trials if t.state == "complete" and not t.is_cut_short), default=math.inf)
        return self.deadline - left / 2 if SHARED_FROM * whole < left < SHARED_BELOW * whole else self.deadline


class RunBudget:
    """Shares `--hours` out among the phases in their order. What one phase leaves unused goes to those after it."""

    def __init__(self, ends_at: float | None, shares: Sequence[float], seeds_to_confirm: int = 0) -> None:
        self._shares, self._ends_at = list(shares), ends_at
        closing = min(MOST_CLOSING_SHARE, CLOSING_SHARE + SHARE_FOR_EACH_SEED * seeds_to_confirm)
        self._end = ends_at and ends_at - max(CLOSING_SECONDS, closing * (ends_at - time.time()))

    def keep_back(self, seconds: float) -> None:
        """Makes the later phases leave this long for scoring on test."""
        if self._end and self._ends_at:
            seconds = min(seconds, MOST_TIME_FOR_SCORING * (self._ends_at - time.time()))
            self._end = min(self._end, self._ends_at - seconds - CLOSING_SECONDS)

    def upcoming(self, phases: int = 1) -> PhaseBudget | None:
        """Returns what the next so many phases would get together, or None for a run without `--hours`."""
        if self._end is None:
            return None
        return PhaseBudget(time.time(), self._end).first_part(sum(self._shares[:phases]) / sum(self._shares))

    def next_phase(self, phases: int = 1) -> PhaseBudget | None:
        """Hands out the `upcoming` budget, to the phase that begins now."""
        budget, self._shares = self.upcoming(phases), self._shares[phases:]
        return budget
