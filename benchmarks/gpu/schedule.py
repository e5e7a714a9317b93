"""Decides which steps are taken, in which order, and how the minutes are shared among them."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.gpu.results import Results
from benchmarks.gpu.steps import Step
from benchmarks.supervisor import SECONDS_TO_END

PLANNED_SHARE = 0.85
"""The share of the time left that a step may plan for.

`--hours` cannot cut compiling or scoring short, and a step that is ended gives no figure.
"""
OVERRUN_SHARE, OVERRUN_MINUTES = 0.25, 3
"""How far a step may pass what it planned for before it counts as hung."""
REHEARSED_LEAST, REHEARSED_MOST = 0.5, 10


class TimeBudget(NamedTuple):
    """The minutes that a step plans for, and those after which it is ended."""

    planned: float
    limit: float


def pending(steps: Sequence[Step], results: Results) -> list[Step]:
    """Returns the steps not done yet.

    Those that failed go last, so that one which always hangs cannot take every call.
    """
    return sorted((step for step in steps if not results.done(step.name)), key=lambda s: len(results.attempts(s.name)))


def least_minutes(step: Step, rehearsal: bool) -> float:
    """Returns the minutes without which a step is not begun."""
    return REHEARSED_LEAST if rehearsal else step.least


def budget_for(step: Step, later: Sequence[Step], left: float, rehearsal: bool) -> TimeBudget | None:
    """Returns a step's share of the minutes that are `left`, or None if they are too few."""
    least, most = least_minutes(step, rehearsal), REHEARSED_MOST if rehearsal else step.most
    if left < least:
        return None
    share = left
    for other in later if step.leaves_room else ():
        if share - (needed := least_minutes(other, rehearsal)) >= least:
            share -= needed
    usable = left - SECONDS_TO_END / 60
    planned = min(most, share, PLANNED_SHARE * usable)
    return TimeBudget(planned, min(usable, planned * (1 + OVERRUN_SHARE) + OVERRUN_MINUTES))
