"""A search under way: one live table on a terminal, plain lines anywhere else."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from rich.console import Console, Group, RenderableType
from rich.live import Live

from pipeline.cli.tables import live_table, make_console
from pipeline.cli.terminal import say, timed
from pipeline.engine.driver import Event, PhaseOpened, RunStarted, TrialChanged, WinnerChosen
from pipeline.engine.phase import PhaseRun
from pipeline.formatting import counted, describe_counts, duration, settings, visible
from pipeline.plan.planning import Plan
from pipeline.scheduling.rules import may_fill_time
from pipeline.store.trials import TrialRecord, best_complete, ranked
from pipeline.store.winner import FOLD
from pipeline.views.leaderboard import SCORES, metric_text
from pipeline.views.trial_table import LEARNED_DEV, TrialTable, kind_of, state_label

QUIET_SECONDS = 60
"""Plain output says how things stand at least this often."""
LINES_AROUND_TABLE = 14
MOST_NOTES = 2
"""How many errors stand under the live table, and how many explanations."""
SECONDS_BETWEEN_DRAWINGS = 0.5
"""Mere progress redraws the table no more often, as each drawing ranks all trials."""


class Progress:
    """Shows a search's events as plain lines."""

    def __init__(self, plan: Plan) -> None:
        self._search, self._is_sample, self._ends_at = plan.search, plan.run.record.is_sample, plan.ends_at or math.inf
        self._phase_started = self._last_line = time.monotonic()
        self._searched: list[PhaseRun] = []
        self._paused: set[str] = set()
        self._notes_shown = {""}
        self._seconds_after = 0.0

    def listen(self, event: Event) -> None:
        """Shows one event of the engine."""
        match event:
            case RunStarted(run):
                say(visible(f"Run '{run.name}' at the {run.record.definition.scale} scale, on {run.data_description}"))
                for split, counts in run.record.data_counts.items():
                    say(f"  {split}: {describe_counts(counts)}")
            case PhaseOpened(phase, seconds_after):
                self._seconds_after = seconds_after
                self._open(phase)
            case TrialChanged(phase, trial):
                self._update(phase, trial)
            case WinnerChosen():
                self._conclude()

    def leave_best(self) -> None:
        """Says which trial leads in the last phase that has a score, when a search ends early."""
        for phase in reversed(self._searched):
            trials = ranked(phase.study.trials.values())
            if best := next((trial for trial in trials if "f1" in trial.metrics and not trial.error), None):
                self._leave_table(phase)
                chosen = settings(best.params) or "defaults"
                stage = "" if best.state == "complete" else f", unfinished at {counted(best.examples, 'example')}"
                say(visible(f"Best so far: {best.name} ({chosen}){stage}, with {_scores(best)}"))
                return

    def _open(self, phase: PhaseRun) -> None:
        if phase.study.info.name in self._search.phases and not phase.is_rerun:
            self._searched.append(phase)
        if phase.waiting:
            self._phase_started = time.monotonic()
            self._paused = {trial.key for trial in phase.study.trials.values() if trial.is_paused}
            self._show(phase, None, is_news=True)

    def _update(self, phase: PhaseRun, trial: TrialRecord) -> None:
        for note in trial.entries[-1].report.note.split("\n") if trial.entries else ():
            if note not in self._notes_shown:
                self._notes_shown.add(note)
                self._line(note)
        was_paused = trial.key in self._paused
        (self._paused.add if trial.is_paused else self._paused.discard)(trial.key)
        self._show(phase, _describe(trial, was_paused), is_news=trial.state != "running")

    def _show(self, phase: PhaseRun, event: str | None, is_news: bool) -> None:
        if event:
            self._line(visible(event))
        if is_news or time.monotonic() - self._last_line > QUIET_SECONDS:
            self._line(self._status(phase))

    def _conclude(self) -> None:
        """Shows that the winner is known and the verdict is still to come. Plain lines say nothing of it."""

    def _leave_table(self, phase: PhaseRun) -> None:
        """Prints for good what the display would erase. Plain lines stay by themselves."""

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        say(timed(text))

    def _status(self, phase: PhaseRun) -> str:
        trials, info = list(phase.study.trials.values()), phase.study.info
        ended, expected = sum(trial.state != "running" for trial in trials), max(phase.expected_trials, len(trials))
        parts = [f"{info.name}: {ended} of {counted(expected, 'trial')} ended"]
        if paused := sum(trial.is_paused for trial in trials):
            parts.append(f"{paused} paused")
        if kind_of(info) not in LEARNED_DEV and (best := best_complete(trials)):
            score = metric_text(info.rank_by, best.metrics[info.rank_by])
            parts.append(f"best {info.rank_by} {score} on dev (trial {best.number})")
        if (left := phase.seconds_left()) is not None:
            names = list(self._search.phases)
            ahead = names[names.index(info.name) + 1 :] if info.name in names else []  # A rerun has none.
            later = sum(self._search.phases[name].time_share for name in ahead)
            left += (time.monotonic() - self._phase_started + left) * later / phase.settings.time_share
            is_race_ahead = any(may_fill_time(self._search.phases[name]) for name in ahead)
            if self._ends_at < math.inf and (is_race_ahead or (info.is_untrained and ahead)):
                left = math.inf  # The training to come is fitted to the time, however short this phase is.
            left = min(left + self._seconds_after, max(0.0, self._ends_at - time.time()))
            parts.append(f"about {duration(left)} left")
        return visible(", ".join(parts)) + (" (on the SAMPLE)" if self._is_sample else "")


class LiveProgress(Progress):
    """Shows a table of the best trials, above a status line whose clock runs also while no trial reports."""

    def __init__(self, plan: Plan, console: Console) -> None:
        super().__init__(plan)
        self._console, self._drawn_at = console, -math.inf
        self._table: list[RenderableType] = []
        self._doing = "Starting the first trial"

    def __rich__(self) -> RenderableType:
        return Group(*self._table, timed(self._doing))

    def _leave_table(self, phase: PhaseRun) -> None:
        self._show(phase, None, is_news=True)
        self._console.print(Group(*self._table))

    def _show(self, phase: PhaseRun, event: str | None, is_news: bool) -> None:
        if not (event or is_news) and time.monotonic() - self._drawn_at < SECONDS_BETWEEN_DRAWINGS:
            return
        self._drawn_at = time.monotonic()
        trials, room = ranked(phase.study.trials.values()), max(1, self._console.height - LINES_AROUND_TABLE)
        # Those at work come first for the room that there is, and the rest by their rank.
        kept = {t.number for t in sorted(trials, key=lambda t: t.state != "running" or t.is_paused)[:room]}
        self._table, self._doing = [], self._status(phase)
        if trials:
            board = TrialTable(trials)
            table = live_table(board, [trial for trial in board.rows if trial.number in kept], self._console.width)
            self._table = [table, *islice(board.errors(), MOST_NOTES), *islice(board.explanations(), MOST_NOTES)]

    def _conclude(self) -> None:
        self._doing = "Judging the winner"


@contextmanager
def show_progress(plan: Plan) -> Iterator[Progress]:
    """Yields the display that suits the terminal. If the search ends early, it leaves the best trial so far."""
    console = make_console(stderr=True)
    progress = LiveProgress(plan, console) if console.is_interactive else Progress(plan)
    try:
        if isinstance(progress, LiveProgress):
            with Live(progress, console=console, transient=True, refresh_per_second=2, redirect_stdout=False):
                yield progress
        else:
            yield progress
    except BaseException:
        progress.leave_best()
        raise


def _describe(trial: TrialRecord, was_paused: bool) -> str | None:
    """Returns a line for a trial's start, rungs and end, or None for mere progress."""
    if not trial.entries:
        chosen = "" if trial.phase.name == FOLD else f": {settings(trial.params) or 'defaults'}"
        return f"{trial.name} started{chosen}"
    if trial.error:
        return f"{trial.name} {state_label(trial)}: {trial.error.splitlines()[0]}"
    report = trial.entries[-1].report
    if trial.state == "pruned":
        return f"{trial.name} pruned: stopped early, to spend the time on other trials"
    if trial.is_paused != was_paused and not report.is_last:
        return f"{trial.name} {'paused, to be compared with other trials' if trial.is_paused else 'goes on'}"
    if report.kind == "progress":
        return None
    event = f"{trial.name} complete" if report.is_last else f"{trial.name} at {counted(report.examples, 'example')}"
    # A refit has no questions of its own to be scored on, and a fold scores a few on its way only to time that.
    kind = kind_of(trial.phase)
    return event if kind == "refit" or (kind == FOLD and not report.is_last) else f"{event}, with {_scores(trial)}"


def _scores(trial: TrialRecord) -> str:
    """Lists a trial's latest scores, and says which questions they are on."""
    names = dict.fromkeys([*SCORES, trial.phase.rank_by])
    scores = ", ".join(f"{name} {metric_text(name, trial.metrics[name])}" for name in names if name in trial.metrics)
    kind = {FOLD: "held-out train", "average": "held-out train and dev"}.get(kind_of(trial.phase) or "", "dev")
    where = counted(round(trial.metrics["questions"]), f"{kind} question") if "questions" in trial.metrics else kind
    is_final = trial.entries[-1].report.is_last
    return f"{scores} on {where}" if is_final else f"early scores on {where}: {scores}"
