"""A search under way: one live table on a terminal, plain lines anywhere else."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from rich.console import Group
from rich.live import Live

from pipeline.cli.tables import make_console, trial_tables
from pipeline.cli.terminal import say
from pipeline.engine.events import Event, PhaseOpened, RunStarted, TrialChanged
from pipeline.engine.phase import PhaseRun
from pipeline.formatting import describe_counts, duration, settings
from pipeline.plan.planning import Plan
from pipeline.store.trials import TrialRecord, ranked, winner
from pipeline.views.leaderboard import trial_notes

QUIET_SECONDS = 60
"""Plain output says how things stand at least this often."""
LINES_AROUND_TABLE = 9
SECONDS_BETWEEN_DRAWINGS = 0.5
"""For mere progress, as each drawing ranks all trials."""


class Progress:
    """Plain lines."""

    def __init__(self, plan: Plan) -> None:
        self._search, self._is_sample, self._ends_at = plan.search, plan.run.record.is_sample, plan.ends_at or math.inf
        self._started = self._phase_started = self._last_line = time.monotonic()
        self._workers = 1
        self._running: set[str] = set()
        self._notes_shown = {""}

    def listen(self, event: Event) -> None:
        match event:
            case RunStarted(run):
                say(f"Run '{run.name}' at the {run.record.definition.scale} scale, on {run.data_description}")
                for split, counts in run.record.data_counts.items():
                    say(f"  {split}: {describe_counts(counts)}")
            case PhaseOpened(phase) if phase.waiting:
                self._begin(phase)
            case TrialChanged(phase, trial):
                self._update(phase, trial)

    def _begin(self, phase: PhaseRun) -> None:
        self._phase_started, self._workers = time.monotonic(), 1
        self._show(phase, None)

    def _update(self, phase: PhaseRun, trial: TrialRecord) -> None:
        (self._running.add if trial.state == "running" else self._running.discard)(trial.key)
        self._workers = max(self._workers, len(self._running))
        if trial.entries and (note := trial.entries[-1].report.note) not in self._notes_shown:
            self._notes_shown.add(note)
            self._line(note)
        self._show(phase, trial)

    def _show(self, phase: PhaseRun, trial: TrialRecord | None) -> None:
        event = None if trial is None else _describe(trial)
        if event:
            self._line(event)
        if trial is None or trial.state != "running" or time.monotonic() - self._last_line > QUIET_SECONDS:
            self._line(self._status(phase))

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        say(f"[{duration(self._last_line - self._started)}] {text}")

    def _status(self, phase: PhaseRun) -> str:
        trials, info = list(phase.study.trials.values()), phase.study.info
        ended = sum(trial.state != "running" for trial in trials)
        parts = [f"{info.name}: {ended} of {phase.expected_trials} trials ended"]
        if best := winner(trials):
            parts.append(f"best {info.rank_by} {best.metrics[info.rank_by]:.2f} (trial {best.number})")
        left = phase.seconds_left()
        if left is not None:
            names = list(self._search.phases)
            ahead = names[names.index(info.name) + 1 :] if info.name in names else []  # a rerun has none
            later = sum(self._search.phases[name].time_share for name in ahead)
            left += (time.monotonic() - self._phase_started + left) * later / phase.phase.time_share
            left = min(left, max(0.0, self._ends_at - time.time()))
            parts.append(f"about {duration(left)} left")
        return ", ".join(parts) + (" (on the SAMPLE)" if self._is_sample else "")


class LiveProgress(Progress):
    def __init__(self, plan: Plan, live: Live) -> None:
        super().__init__(plan)
        self._live, self._drawn_at = live, -math.inf

    def _show(self, phase: PhaseRun, trial: TrialRecord | None) -> None:
        if trial and not _describe(trial) and time.monotonic() - self._drawn_at < SECONDS_BETWEEN_DRAWINGS:
            return
        self._drawn_at = time.monotonic()
        console, trials = self._live.console, ranked(phase.study.trials.values())
        room = max(1, console.height - LINES_AROUND_TABLE)
        kept = {t.number for t in sorted(trials, key=lambda t: t.state != "running")[:room]}
        tables = trial_tables([t for t in trials if t.number in kept], console)[:1] if trials else []
        self._live.update(Group(*tables, *islice(trial_notes(trials), 2), self._status(phase)))


@contextmanager
def show_progress(plan: Plan) -> Iterator[Progress]:
    console = make_console(stderr=True)
    if not console.is_interactive:
        yield Progress(plan)
        return
    with Live(console=console, transient=True, refresh_per_second=2, redirect_stdout=False) as live:
        yield LiveProgress(plan, live)


def _describe(trial: TrialRecord) -> str | None:
    """A line for a trial's start, rungs and end. None for mere progress."""
    if not trial.entries:
        return f"{trial.name} started: {settings(trial.params)}"
    if trial.error:
        return f"{trial.name} {trial.state}: {trial.error.splitlines()[0]}"
    report = trial.entries[-1].report
    if trial.state == "pruned":
        return f"{trial.name} pruned"
    if report.kind == "progress":
        return None
    scores = ", ".join(
        f"{key} {report.metrics[key]:.2f}" for key in ("f1", "forced_f1", "f1_area") if key in report.metrics
    )
    return f"{trial.name} {'complete' if report.is_last else f'at {report.examples:,} examples'}: {scores}"
