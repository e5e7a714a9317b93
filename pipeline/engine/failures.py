"""When to give up: on work that hangs, on a trial that keeps losing its worker, and on trials that keep failing."""

import re
import secrets
import shutil
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from pipeline.formatting import duration
from pipeline.notices import warn
from pipeline.plan.planning import Plan
from pipeline.scheduling.costs import PhaseBudget
from pipeline.store.study import read_phases
from pipeline.store.trials import TrialRecord
from trainables.core.heartbeat import last_beat
from trainables.core.stage import TrialFolder

MOST_CRASHES = 3
FIRST_FEW = 3
MOST_ALIKE_IN_A_ROW = 8
IDLE_SECONDS, IDLE_SECONDS_WHEN_LATE = 900, 90
"""A network disk can hide a heartbeat for a minute."""
BUSY_SECONDS, BUSY_FACTOR = 1800, 20
"""A trial that computes may be silent for this long, and for this many times the longest that any report has taken."""
LATE_FACTOR = 3
SECONDS_OF_GRACE, SECONDS_FOR_A_FIRST_WINNER, SECONDS_BEFORE_A_NOTICE = 5, 60, 900
SECONDS_BETWEEN_LOOKS, LONGEST_LOOK = 1, 10


class FailureCounts:
    """Counts the crashes of each trial's workers, and the trials that fail alike in a row."""

    def __init__(self) -> None:
        self._crashes: Counter[tuple[int, int]] = Counter()
        self._last_causes: deque[str] = deque(maxlen=MOST_ALIKE_IN_A_ROW)

    def crashed_too_often(self, trial: TrialRecord) -> bool:
        """Counts a crash. Each report starts the count anew, so a long trial can outlive any number of workers."""
        self._crashes[trial.number, len(trial.entries)] += 1
        return self._crashes[trial.number, len(trial.entries)] >= MOST_CRASHES

    def too_many_failed_alike(self, ended: TrialRecord) -> bool:
        """Counts a trial's end. A node that goes bad gives a long streak, which a corner of the space seldom does."""
        cause = _cause(ended) if ended.entries[-1].report.kind == "failed" else ""
        self._last_causes.append(cause)
        return bool(cause) and self._last_causes.count(cause) == MOST_ALIKE_IN_A_ROW


def first_few_failed_alike(trials: Mapping[int, TrialRecord]) -> bool:
    """Says whether the first few trials all failed for one cause, and none has completed."""
    first = [trials.get(number) for number in range(FIRST_FEW)]
    causes = {_cause(trial) if trial and trial.state == "failed" else None for trial in first}
    return len(causes) == 1 and None not in causes and all(trial.state != "complete" for trial in trials.values())


def _cause(trial: TrialRecord) -> str:
    """Returns the first line of a trial's error without its numbers, which are often the trial's own settings."""
    return re.sub(r"\d[\d.e+-]*", "", trial.error.partition("\n")[0])


@dataclass
class _Silence:
    """The time since a trial's last report, and how much of it passed without a heartbeat."""

    since: float
    looked_at: float
    watched: float = 0.0
    """Its seconds, without those in which the driver itself was stopped or the machine slept."""
    idle: float = 0.0
    beat: float | None = None


class StallMonitor:
    """Tells a trial that hangs from one that is only slow, by how long it has gone without a report."""

    def __init__(self, trials: Iterable[TrialRecord], stall_minutes: float | Literal["auto"] | None) -> None:
        self._longest = _longest_report(trials)
        self._stall_minutes = stall_minutes
        self._silences: dict[int, _Silence] = {}
        self._mentioned: set[int] = set()

    def hear(self, number: int, seconds_taken: float = 0.0) -> None:
        """Notes that a trial has just started, or has sent a report that took this long."""
        self._silences[number], self._longest = _Silence(time.time(), time.time()), max(self._longest, seconds_taken)

    def seconds(self, number: int) -> float:
        """Returns the seconds since the trial was last heard."""
        return time.time() - self._silences[number].since

    def look(self, number: int, folder: TrialFolder) -> None:
        """Reads the trial's heartbeat, which shows whether it computes."""
        silence, now = self._silences[number], time.time()
        if now - silence.looked_at >= SECONDS_BETWEEN_LOOKS:
            passed, beat = min(now - silence.looked_at, LONGEST_LOOK), last_beat(folder)
            silence.watched += passed
            silence.idle = silence.idle + passed if beat == silence.beat else 0.0
            silence.looked_at, silence.beat = now, beat

    def why_stalled(self, number: int, has_winner: bool) -> str | None:
        """Says why the trial should be ended, if it should. Until one has finished, no usual time is known."""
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

    def why_late(self, number: int, budget: PhaseBudget, has_winner: bool, heeds_deadline: bool) -> str | None:
        """Says why the trial should be ended past the deadline, if scoring and saving cannot explain its silence."""
        grace = SECONDS_OF_GRACE if has_winner else max(SECONDS_FOR_A_FIRST_WINNER, budget.seconds)
        if time.time() <= budget.deadline + grace:
            return None
        is_late = self.seconds(number) > LATE_FACTOR * self._longest
        # A stage that heeds its deadline is setting up or scoring, and the run needs a winner.
        is_needed = heeds_deadline and not has_winner
        if (is_late and not is_needed) or self._silences[number].idle > IDLE_SECONDS_WHEN_LATE:
            return f"it had {self._reported_nothing(number)} when --hours ran out, and was ended"
        return None

    def warn_of_silence(self, trial: TrialRecord) -> None:
        """Tells the user, once for each trial, of a silence that is unusually long."""
        usual = max(SECONDS_BEFORE_A_NOTICE, LATE_FACTOR * self._longest)
        if trial.number not in self._mentioned and self._silences[trial.number].watched >= usual:
            self._mentioned.add(trial.number)
            warn(f"{trial.name} has {self._reported_nothing(trial.number)}. --set stall_minutes puts a limit on that.")

    def _reported_nothing(self, number: int) -> str:
        return f"reported nothing for {duration(self.seconds(number))}"


class WorkMonitor:
    """Tells when one piece of work outside the trials hangs, such as scoring on test.

    It applies the limits for a trial's reports. Trials score only dev, so the limits grow where test is larger.
    """

    def __init__(self, plan: Plan) -> None:
        self.folder = TrialFolder(plan.run.storage / f".work-{secrets.token_hex(4)}")
        """The folder of the work's heartbeat, which the first beat makes."""
        run = plan.run.home.open_run(plan.run.name) or plan.run  # The plan's own may be from before the trials.
        limit = list(plan.search.phases.values())[-1].stall_minutes
        sizes = {split: counts["questions"] for split, counts in run.record.data_counts.items()}
        growth = max(1.0, sizes.get("test", 0) / max(1, sizes["dev"]))
        trials = [trial for each in read_phases(run).values() for trial in each]
        self._knows_usual_time = any(trial.state == "complete" for trial in trials)
        self._stalls = StallMonitor([], limit if limit is None or limit == "auto" else growth * limit)
        self._stalls.hear(0, growth * _longest_report(trials))

    def why_hung(self) -> str | None:
        """Returns the message that ends the search, if the work counts as hung."""
        self._stalls.look(0, self.folder)
        cause = self._stalls.why_stalled(0, self._knows_usual_time)
        return (
            cause and f"scoring or timing a model hung: {cause}. Nothing is lost: the same command goes on from here."
        )

    def close(self) -> None:
        """Removes the heartbeat's folder."""
        shutil.rmtree(self.folder.path, ignore_errors=True)


def _longest_report(trials: Iterable[TrialRecord]) -> float:
    return max((e.report.seconds for t in trials for e in t.entries if not e.report.error), default=0.0)
