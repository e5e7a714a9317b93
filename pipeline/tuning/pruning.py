"""Ray's ASHA, keyed by the study's trial numbers so that its rungs can be replayed."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from pipeline.store.trials import TrialRecord
from trainables.reports import PRUNE_BY, Report


class Pruner:
    def __init__(self, rungs: tuple[int, ...], reduction: int, examples: int) -> None:
        self._asha: Any = ASHAScheduler(
            time_attr="examples",
            metric=PRUNE_BY,
            mode="max",
            max_t=examples,
            grace_period=rungs[0] if rungs else examples,
            reduction_factor=reduction,
        )

    def should_prune(self, number: int, rung: Report) -> bool:
        trial = SimpleNamespace(trial_id=str(number))  # all that ASHA reads of a trial
        self._asha.on_trial_add(None, trial)
        decision = self._asha.on_trial_result(
            None, trial, {"examples": rung.examples, PRUNE_BY: rung.metrics[PRUNE_BY]}
        )
        # Trial 0 counts toward the cutoff but always finishes: the search's gain is measured against it.
        return decision == ASHAScheduler.STOP and number != 0

    def replay(self, trials: Iterable[TrialRecord]) -> set[int]:
        """Restores the rungs in the order in which they were reached. Returns the trials stopped on the way."""
        arrivals = [(entry, t.number) for t in trials for entry in t.entries if entry.report.kind == "rung"]
        arrivals.sort(key=lambda arrival: arrival[0].time)
        return {number for entry, number in arrivals if self.should_prune(number, entry.report)}
