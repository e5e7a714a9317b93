"""When to give up on a trial that hangs or keeps losing its worker, and on a phase whose trials keep failing."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping

from pipeline.engine.budget import Allowance
from pipeline.store.trials import TrialRecord

MOST_DEATHS = 3
FIRST_FEW = 3
MOST_ALIKE_IN_A_ROW = 8
SILENCE_FACTOR = 3
"""A trial may be silent for this many times the longest that any report has taken."""
SECONDS_OF_GRACE, SECONDS_FOR_A_FIRST_WINNER, SECONDS_BEFORE_A_NOTICE = 5, 60, 900


class Silences:
    """How long each trial that has a worker has gone without a report."""

    def __init__(self, trials: Iterable[TrialRecord]) -> None:
        self._longest = max((entry.report.seconds for trial in trials for entry in trial.entries), default=0.0)
        self._heard_at: dict[int, float] = {}
        self._mentioned: set[int] = set()

    def hear(self, number: int, seconds_taken: float = 0.0) -> None:
        self._heard_at[number], self._longest = time.time(), max(self._longest, seconds_taken)

    def seconds(self, number: int) -> float:
        return time.time() - self._heard_at[number]

    def is_hung(self, number: int, allowance: Allowance, has_winner: bool) -> bool:
        """Whether it is past its deadline, and silent for longer than scoring and saving can explain."""
        grace = (
            SECONDS_OF_GRACE if has_winner else max(SECONDS_FOR_A_FIRST_WINNER, allowance.deadline - allowance.start)
        )
        return time.time() > allowance.deadline + grace and self.seconds(number) > SILENCE_FACTOR * self._longest

    def is_worth_a_notice(self, number: int) -> bool:
        """True once for a trial."""
        usual = max(SECONDS_BEFORE_A_NOTICE, SILENCE_FACTOR * self._longest)
        if number in self._mentioned or self.seconds(number) < usual:
            return False
        self._mentioned.add(number)
        return True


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
