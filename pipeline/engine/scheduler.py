"""Where a phase's rungs lie, how its trials stand at them, and the stopping rule for those that cannot pause."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import takewhile
from typing import Literal

import numpy as np

from pipeline.engine.promotion import TrialProgress
from pipeline.store.trials import TrialRecord, ranked
from search_spaces.schema import Phase
from trainables.core.registry import find_stage
from trainables.core.settings import StageConfig

SCORED_PER_TRAINED = 3
"""Training on an example costs about as much as scoring this many questions."""


def promotes(phase: Phase) -> bool:
    """Whether the phase's trials pause at rungs, as opposed to being judged when they arrive."""
    return phase.pruner == "promote" and find_stage(phase.stage).resumes


def rungs_of(phase: Phase, config: StageConfig, dev_questions: int) -> tuple[int, ...]:
    """With `first_rung: auto`, a rung must cost less than half of the training that leads to it."""
    if not promotes(phase):
        return phase.rungs(config.examples)
    scored = min(dev_questions, getattr(config, "rung_questions", 0))
    return phase.rungs(config.examples, 2 * config.evaluation_cost(scored) / SCORED_PER_TRAINED / config.examples)


def progress_of(trials: Iterable[TrialRecord], stops: Sequence[int], paused: Container[int]) -> list[TrialProgress]:
    """`stops` are the examples at each rung and at the end. A final score is a trial's place on the leaderboard."""
    trials = list(trials)
    places = {t.number: -float(place) for place, t in enumerate(ranked(t for t in trials if t.state == "complete"))}

    def progress(trial: TrialRecord) -> TrialProgress:
        scores = tuple(trial.rung_scores[rung] for rung in takewhile(trial.rung_scores.__contains__, stops[:-1]))
        if trial.state == "running":
            start, end = (0, *stops)[len(scores)], stops[len(scores)]
            done = min(1.0, (trial.examples - start) / (end - start))
            return TrialProgress(trial.number, "paused" if trial.number in paused else "running", scores, None, done)
        if trial.entries[-1].report.kind in ("diverged", "out_of_memory"):
            return TrialProgress(trial.number, "diverged", scores)
        status: Literal["failed", "ended"] = "failed" if trial.state == "failed" else "ended"
        return TrialProgress(trial.number, status, scores, places.get(trial.number))

    return [progress(trial) for trial in trials]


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
