"""ASHA's stopping rule, keyed by the study's trial numbers so that its rungs can be replayed."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from pipeline.store.trials import TrialRecord
from trainables.core.reports import PRUNE_BY, Report


class Pruner:
    def __init__(self, reduction: int) -> None:
        self._reduction = reduction
        self._scores: dict[int, dict[int, float]] = defaultdict(dict)

    def should_prune(self, number: int, rung: Report) -> bool:
        """Whether it falls short of the best share of those that reached this rung before it."""
        earlier, score = self._scores[rung.examples], rung.metrics[PRUNE_BY]
        cutoff = np.quantile(list(earlier.values()), 1 - 1 / self._reduction) if earlier else score
        earlier[number] = score
        # Trial 0 counts toward the cutoff but always finishes: the search's gain is measured against it.
        return number != 0 and bool(score < cutoff)

    def replay(self, trials: Iterable[TrialRecord]) -> set[int]:
        """Restores the rungs in the order in which they were reached. Returns the trials stopped on the way."""
        arrivals = [(entry, t.number) for t in trials for entry in t.entries if entry.report.kind == "rung"]
        arrivals.sort(key=lambda arrival: arrival[0].time)
        return {number for entry, number in arrivals if self.should_prune(number, entry.report)}
