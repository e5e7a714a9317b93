"""Ends training early enough to evaluate and save by a deadline, with the rate brought down to zero first."""

import math
import time
from collections.abc import Callable

MEASURE_AFTER = 0.25
"""The share of its time after which a trial that has not been evaluated yet finds out what that costs."""
COOLING_SHARE = 0.3
SAFETY = 1.5


class TimeLimit:
    def __init__(
        self,
        deadline: float | None,
        evaluate: Callable[[], dict[str, float]],
        finish_cost: float,
        evaluation_seconds: float = 0.0,
    ) -> None:
        """`finish_cost` is the end of the trial, counted in evaluations, whose seconds may be known from before."""
        self._start, self._deadline = time.time(), math.inf if deadline is None else deadline
        self._evaluate, self._finish_cost = evaluate, finish_cost
        self.evaluation_seconds, self._cost_known_at = evaluation_seconds, self._start

    def evaluate(self) -> dict[str, float]:
        before = time.perf_counter()
        metrics = self._evaluate()
        if not self.evaluation_seconds:
            self._cost_known_at = time.time()
        self.evaluation_seconds = time.perf_counter() - before
        return metrics

    @property
    def allows_evaluation(self) -> bool:
        return time.time() + self.evaluation_seconds < self._stop

    def rate_limit(self) -> float:
        """The highest share of the peak rate that the next step may take. At 0, training ends."""
        if math.isinf(self._deadline):
            return 1.0
        measure_at = self._start + MEASURE_AFTER * (self._deadline - self._start)
        if not self.evaluation_seconds and measure_at < time.time() < self._deadline:
            self.evaluate()
        left = self._stop - time.time()
        cooling = min(COOLING_SHARE * (self._stop - self._start), self._stop - self._cost_known_at)
        return min(1.0, left / cooling) if left > 0 else 0.0

    @property
    def _stop(self) -> float:
        return self._deadline - SAFETY * self._finish_cost * self.evaluation_seconds
