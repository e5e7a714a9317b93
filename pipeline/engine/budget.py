"""`--hours`, shared out among the phases."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.store.trials import TrialRecord

CLOSING_SHARE, CLOSING_SECONDS = 0.05, 10.0
"""Kept back for the verdict and the tracker: the larger of the two."""
SHARE_FOR_EACH_SEED, MOST_CLOSING_SHARE = 0.02, 0.3


@dataclass(frozen=True)
class Allowance:
    """One phase's time, by `time.time`."""

    start: float
    deadline: float

    @property
    def is_over(self) -> bool:
        return time.time() > self.deadline

    def admits_another(self, trials: Sequence[TrialRecord]) -> bool:
        """The first trial always starts, so that there is a winner. Another must be able to get halfway."""
        usual = min((t.seconds for t in trials if t.state == "complete"), default=(self.deadline - self.start) / 2)
        return not trials or self.deadline - time.time() > usual / 2


class Budget:
    def __init__(self, ends_at: float | None, shares: Sequence[float], seeds_to_confirm: int = 0) -> None:
        self._shares = list(shares)
        closing = min(MOST_CLOSING_SHARE, CLOSING_SHARE + SHARE_FOR_EACH_SEED * seeds_to_confirm)
        self._ends_at = ends_at
        self._end = ends_at and ends_at - max(CLOSING_SECONDS, closing * (ends_at - time.time()))

    def keep_back(self, seconds: float) -> None:
        """Later allowances leave at least this long for work that follows the last phase."""
        if self._end and self._ends_at:
            self._end = min(self._end, self._ends_at - seconds - CLOSING_SECONDS)

    def next_allowance(self) -> Allowance | None:
        """What one phase leaves unused goes to those after it."""
        share, now = self._shares.pop(0), time.time()
        if self._end is None:
            return None
        return Allowance(now, now + (self._end - now) * share / (share + sum(self._shares)))
