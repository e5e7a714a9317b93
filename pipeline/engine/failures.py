"""When to give up on a trial that keeps losing its worker, and on a phase whose trials keep failing."""

import re
from collections import Counter
from collections.abc import Mapping

from pipeline.store.trials import TrialRecord

MOST_DEATHS = 3
FIRST_FEW = 3
MOST_ALIKE_IN_A_ROW = 8


class Deaths:
    """Counted since a trial's last report, so a long trial can outlive any number of workers."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[int, int]] = Counter()

    def is_one_too_many(self, trial: TrialRecord) -> bool:
        self._counts[trial.number, len(trial.entries)] += 1
        return self._counts[trial.number, len(trial.entries)] >= MOST_DEATHS


class Streak:
    """Failures that began later, as when a node goes bad. A corner of the space seldom gives so many in a row."""

    def __init__(self) -> None:
        self._cause, self._length = "", 0

    def is_one_too_many(self, ended: TrialRecord) -> bool:
        cause = _cause(ended) if ended.entries[-1].report.kind == "failed" else ""
        self._length = self._length + 1 if cause == self._cause else 1
        self._cause = cause
        return bool(cause) and self._length >= MOST_ALIKE_IN_A_ROW


def first_few_failed_alike(trials: Mapping[int, TrialRecord]) -> bool:
    first = [trials.get(number) for number in range(FIRST_FEW)]
    causes = {_cause(trial) if trial and trial.state == "failed" else None for trial in first}
    return len(causes) == 1 and None not in causes and all(trial.state != "complete" for trial in trials.values())


def _cause(trial: TrialRecord) -> str:
    """Without the numbers, which are often the trial's own settings."""
    return re.sub(r"\d[\d.e+-]*", "", trial.error.partition("\n")[0])
