"""Where a phase's rungs lie, how its trials stand at them, and the stopping rule for those that cannot pause."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from itertools import takewhile

import numpy as np

from pipeline.engine.promotion import Status, TrialProgress, with_pace
from pipeline.store.trials import TrialRecord, ranked
from search_spaces.schema import Phase
from trainables.core.registry import find_stage
from trainables.core.settings import StageConfig

TRAINING_PER_RUNG = 2
"""The training that leads to an automatic rung costs at least this many times its evaluation."""
SCORED_PER_TRAINED = 3
"""Training on an example costs about as much as scoring this many questions."""


def promotes(phase: Phase) -> bool:
    """Whether the phase's trials pause at rungs, as opposed to being judged when they arrive."""
    return phase.pruner == "promote" and find_stage(phase.stage).resumes


def rungs_of(phase: Phase, config: StageConfig, dev_questions: int) -> tuple[int, ...]:
    """The examples at which the phase's trials are compared."""
    if not promotes(phase):
        return phase.rungs(config.examples)
    scored = min(dev_questions, getattr(config, "rung_questions", 0))
    rung_cost = config.evaluation_cost(scored) / SCORED_PER_TRAINED / config.examples
    return phase.rungs(config.examples, TRAINING_PER_RUNG * rung_cost)


def progress_of(
    trials: Collection[TrialRecord],
    stops: Sequence[int],
    paused: Container[int],
    costs: Sequence[float] | None,
    silent: Mapping[int, float],
) -> list[TrialProgress]:
    """What the scheduler needs of each trial. A final score is a trial's place on the leaderboard.

    `stops` are the examples at each rung and at the end. `silent` has the seconds since each trial's last report.
    """
    places = {t.number: -float(place) for place, t in enumerate(ranked(t for t in trials if t.state == "complete"))}

    def progress(trial: TrialRecord) -> TrialProgress:
        scores = tuple(trial.rung_scores[rung] for rung in takewhile(trial.rung_scores.__contains__, stops[:-1]))
        start, end = (0, *stops)[len(scores)], stops[len(scores)]
        unreported = silent.get(trial.number, 0) / costs[len(scores)] if costs and costs[len(scores)] else 0
        done = min(1.0, (trial.examples - start) / (end - start) + unreported)
        found = TrialProgress(trial.number, _status(trial, paused), scores, places.get(trial.number), done)
        return with_pace(found, trial.seconds_at[start], costs) if costs and scores else found

    return [progress(trial) for trial in trials]


def _status(trial: TrialRecord, paused: Container[int]) -> Status:
    if trial.state == "running":
        return "paused" if trial.number in paused else "running"
    if trial.entries[-1].report.kind in ("diverged", "out_of_memory"):
        return "diverged"
    return "failed" if trial.state == "failed" else "ended"


class Pruner:
    """Ray's ASHA, keyed by the study's trial numbers so that its rungs can be replayed."""

    def __init__(self, reduction: int, baseline: int | None = 0) -> None:
        self._reduction, self._baseline = reduction, baseline
        self._scores: dict[int, dict[int, float]] = defaultdict(dict)

    def should_prune(self, number: int, rung: int, score: float) -> bool:
        """Whether it falls short of the best share of those that reached this rung before it."""
        earlier = self._scores[rung]
        cutoff = np.quantile(list(earlier.values()), 1 - 1 / self._reduction) if earlier else score
        earlier[number] = score
        # The baseline counts toward the cutoff but always finishes: the search's gain is measured against it.
        return number != self._baseline and bool(score < cutoff)

    def replay(self, trials: Iterable[TrialRecord]) -> set[int]:
        """Restores the rungs in the order in which they were reached. Returns the trials stopped on the way."""
        arrivals = [(e.time, e.report.examples, t) for t in trials for e in t.entries if e.report.kind == "rung"]
        arrivals.sort(key=lambda arrival: arrival[0])
        return {t.number for _, rung, t in arrivals if self.should_prune(t.number, rung, t.rung_scores[rung])}
