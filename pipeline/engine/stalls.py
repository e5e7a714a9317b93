"""Tells a trial that hangs from one that is only slow."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pipeline.engine.budget import Allowance
from pipeline.formatting import duration
from pipeline.store.trials import TrialRecord
from trainables.core.heartbeat import last_beat
from trainables.core.stage import TrialFolder

IDLE_SECONDS, IDLE_SECONDS_WHEN_LATE = 900, 90
"""A network disk can hide a heartbeat for a minute."""
BUSY_SECONDS, BUSY_FACTOR = 1800, 20
"""One that computes may be silent for this long, and for this many times the longest that any report has taken."""
LATE_FACTOR = 3
SECONDS_OF_GRACE, SECONDS_FOR_A_FIRST_WINNER, SECONDS_BEFORE_A_NOTICE = 5, 60, 900
SECONDS_BETWEEN_LOOKS, LONGEST_LOOK = 1, 10


@dataclass
class _Silence:
    since: float
    looked_at: float
    watched: float = 0.0
    """Its seconds, without those in which the driver itself was stopped or the machine slept."""
    idle: float = 0.0
    beat: float | None = None


class Silences:
    """How long each trial that has a worker has gone without a report."""

    def __init__(self, trials: Iterable[TrialRecord], stall_minutes: float | Literal["auto"] | None) -> None:
        self._longest = max((e.report.seconds for t in trials for e in t.entries if not e.report.error), default=0.0)
        self._stall_minutes = stall_minutes
        self._silences: dict[int, _Silence] = {}
        self._mentioned: set[int] = set()

    def hear(self, number: int, seconds_taken: float = 0.0) -> None:
        self._silences[number], self._longest = _Silence(time.time(), time.time()), max(self._longest, seconds_taken)

    def seconds(self, number: int) -> float:
        return time.time() - self._silences[number].since

    def look(self, number: int, folder: TrialFolder) -> None:
        silence, now = self._silences[number], time.time()
        if now - silence.looked_at >= SECONDS_BETWEEN_LOOKS:
            passed, beat = min(now - silence.looked_at, LONGEST_LOOK), last_beat(folder)
            silence.watched += passed
            silence.idle = silence.idle + passed if beat == silence.beat else 0.0
            silence.looked_at, silence.beat = now, beat

    def why_stalled(self, number: int, has_winner: bool) -> str | None:
        """Until a trial has finished, nothing tells how long setting up or scoring may take."""
        silence = self._silences[number]
        if self._stall_minutes == "auto":
            is_too_long = has_winner and silence.watched > max(BUSY_SECONDS, BUSY_FACTOR * self._longest)
        else:
            is_too_long = self._stall_minutes is not None and silence.watched > 60 * self._stall_minutes
        is_idle = self._stall_minutes == "auto" and silence.idle > IDLE_SECONDS
        if not (is_too_long or is_idle):
            return None
        did = f"computed nothing for {duration(silence.idle)}" if is_idle else self._reported_nothing(number)
        return f"it had {did}, and was ended. --set stall_minutes changes the limit"

    def why_late(self, number: int, allowance: Allowance, has_winner: bool, heeds_deadline: bool) -> str | None:
        """Past the deadline, it may be silent for as long as scoring and saving can explain."""
        grace = (
            SECONDS_OF_GRACE if has_winner else max(SECONDS_FOR_A_FIRST_WINNER, allowance.deadline - allowance.start)
        )
        if time.time() <= allowance.deadline + grace:
            return None
        is_late = self.seconds(number) > LATE_FACTOR * self._longest
        # A stage that heeds its deadline is setting up or scoring, and the run needs a winner.
        is_needed = heeds_deadline and not has_winner
        if (is_late and not is_needed) or self._silences[number].idle > IDLE_SECONDS_WHEN_LATE:
            return f"it had {self._reported_nothing(number)} when --hours ran out, and was ended"
        return None

    def is_worth_a_notice(self, number: int) -> bool:
        """True once for a trial."""
        usual = max(SECONDS_BEFORE_A_NOTICE, LATE_FACTOR * self._longest)
        if number in self._mentioned or self._silences[number].watched < usual:
            return False
        self._mentioned.add(number)
        return True

    def _reported_nothing(self, number: int) -> str:
        return f"reported nothing for {duration(self.seconds(number))}"
