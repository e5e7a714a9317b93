"""One phase under way: it hands out jobs and takes in reports, whoever executes them."""

import math
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, replace

from pipeline.engine.failures import (
    MOST_ALIKE_IN_A_ROW,
    MOST_CRASHES,
    SECONDS_BETWEEN_LOOKS,
    FailureCounts,
    StallMonitor,
    first_few_failed_alike,
)
from pipeline.engine.sampler import Point, Points
from pipeline.errors import SearchFailed
from pipeline.scheduling.costs import CostModel, PhaseBudget
from pipeline.scheduling.scheduler import Decision, Limits, Scheduler, Status, TrialProgress
from pipeline.store.cleanup import delete_unneeded_trials
from pipeline.store.runs import Run
from pipeline.store.study import PhaseStudy
from pipeline.store.trials import TrialRecord, best_complete, ranked
from search_spaces.schema import MOST_AUTO_TRIALS, Phase
from trainables.core.job import Job
from trainables.core.reports import Report
from trainables.core.stage import BUILT_IN

SECONDS_BETWEEN_DECISIONS = 2

Listener = Callable[["PhaseRun", TrialRecord], None]


@dataclass(eq=False, kw_only=True)
class PhaseRun:
    """The trials of one study, from their start to their end. `opening.py` puts one together.

    An executor calls `next_job` while there are jobs `waiting`, and passes each report to `record`. It asks a trial for
    another report for as long as the trial `has_worker`.
    """

    run: Run
    settings: Phase
    study: PhaseStudy
    points: Points
    scheduler: Scheduler
    stops: tuple[int, ...]
    """The examples at each rung, and last at a trial's end."""
    finish_cost: float
    """The evaluation at a trial's end, in evaluations at a rung."""
    trial_memory: float
    most_trials: int
    budget: PhaseBudget | None
    tries_all: bool
    """Whether every point is tried, however late it is."""
    is_out_of_time: bool
    """Whether `--hours` has ended the phase before all its trials started."""
    is_rerun: bool
    """Whether the trials are reruns for `--confirm`, which MLflow does not show."""
    job_of: Callable[[TrialRecord], Job]
    adjust_report: Callable[[TrialRecord, Report], Report]
    """Returns a trial's report as it is to be stored."""
    listener: Listener
    workers: int | None = None

    def __post_init__(self) -> None:
        self._handed_out: set[int] = set()
        self._repeated_seconds: dict[int, float] = {}
        self._decision: Decision | None = None
        self._decided_at = 0.0
        self._failures = FailureCounts()
        self._stalls = StallMonitor(self.study.trials.values(), self.settings.stall_minutes)
        # A kill may have come between a trial's report and what follows from it.
        delete_unneeded_trials(self.run, self.study.info.study, self.study.trials.values(), self.settings.keep_models)
        for trial in list(self.study.trials.values()):
            if trial.state == "running" and trial.entries and trial.entries[-1].report.is_last:
                self._finish(trial.number)
        self._prune()

    def set_workers(self, count: int) -> None:
        """Tells the phase how many trials can run at once. More workers let more trials pass a rung."""
        if max(1, count) != self.workers:
            self.workers, self._decision = max(1, count), None

    @property
    def waiting(self) -> int:
        """How many jobs could be handed out now. While trials run, more may follow from their results."""
        if self.budget and time.time() - self._decided_at > SECONDS_BETWEEN_DECISIONS:
            self._decision = None
        decision = self._decide()
        count = len(self._without_worker(at_rung=False)) + len(decision.promote) + decision.new_trials
        if not count and not self._handed_out:
            self._prune()
            self.is_out_of_time |= self._unstarted() > 0
        return count

    @property
    def expected_trials(self) -> int:
        """How many trials the phase will probably have had when it ends."""
        started, decision = len(self.study.trials), self._decide()
        if decision.seconds is not None:
            return started + decision.new_trials
        return max(started, 1) if self.most_trials == MOST_AUTO_TRIALS else started + self._unstarted()

    def seconds_left(self) -> float | None:
        """Estimates the rest of the phase. Returns None until enough has been reported to tell the speed."""
        # The kept decision may be old. A fresh one for display is not kept, as that could change the search.
        is_old = self._decision and time.time() - self._decided_at >= SECONDS_BETWEEN_DECISIONS
        planned = (self.scheduler.decide(*self._state()) if is_old else self._decide()).seconds
        return self.scheduler.seconds_left(*self._state()) if planned is None else planned

    def has_worker(self, number: int) -> bool:
        """Says whether a trial that was handed out should be asked for its next report."""
        return number in self._handed_out

    def next_job(self) -> tuple[int, Job]:
        """Hands out a trial, with its number: one that lost its worker, else one that is promoted, else a new one."""
        self.set_workers(self.workers or 1)

        def choose(number: int) -> Point:
            return self.points.choose(number, self.study.trials, self._state()[0], self.expected_trials)

        ready = self._without_worker(at_rung=False) or self._decide().promote
        trial = self.study.ask(self.points.sampler.distributions, choose, ready[0] if ready else None)
        self._handed_out.add(trial.number)
        self._decision = None
        self._stalls.hear(trial.number)
        self.listener(self, trial)
        job = self.job_of(trial)
        # Each further model makes an average better, so no time is left over that could train one.
        if self.budget and trial.number and trial.phase.varies_seed and not trial.phase.rungs and self._unstarted():
            deadline = self.budget.deadline_before_another(list(self.study.trials.values()))
            job = replace(job, trial=replace(job.trial, deadline=deadline))
        return trial.number, job

    def record(self, number: int, report: Report) -> bool:
        """Stores a report, and ends or pauses its trial if that follows. Returns False if it was stored before."""
        if report.kind == "halted":
            raise SearchFailed(f"{report.error} Nothing is lost: the same command goes on from here.")
        report = self.adjust_report(self.study.trials[number], report)
        self._stalls.hear(number, 0.0 if report.error else report.seconds)
        # A resumed trial replays its stored reports first. That time is charged to its next new report.
        report = replace(report, seconds=report.seconds + self._repeated_seconds.pop(number, 0))
        if not self.study.record(number, report):
            self._repeated_seconds[number] = report.seconds
            return False
        # A stage may pay no heed to its deadline. It goes on only until there is a winner.
        is_late = self.budget and time.time() > self.budget.deadline and not self.tries_all
        if report.is_last or (is_late and best_complete(self.study.trials.values())):
            self._finish(number)
        elif self._is_at_rung(self.study.trials[number]):
            self._judge(number)
        else:
            self.listener(self, self.study.trials[number])
        return True

    def take_back(self, number: int, is_suspect: bool) -> None:
        """Queues a trial that lost its worker again, unless the trial seems to be what kills its workers."""
        trial = self.study.trials[number]
        self._handed_out.discard(number)
        self._decision = None
        if trial.state == "running" and is_suspect and self._failures.crashed_too_often(trial):
            cause = f"its worker died {MOST_CRASHES} times at the same point, most often from a lack of memory"
            self.record(number, Report("out_of_memory", trial.examples, error=cause))

    def end_hung_trials(self) -> set[int]:
        """Records the trials that hang as failed, and returns their numbers. The caller ends their workers."""
        causes = {number: cause for number in sorted(self._handed_out) if (cause := self.why_hung(number))}
        for number, cause in causes.items():
            self.end_hung(number, cause)
        return set(causes)

    def why_hung(self, number: int) -> str | None:
        """Says why a trial counts as hung, if it does. An executor asks every few seconds while the trial runs."""
        stalls, trial = self._stalls, self.study.trials[number]
        if stalls.seconds(number) < SECONDS_BETWEEN_LOOKS:
            return None
        stalls.look(number, self.run.trial_folder(trial.phase.study, number))
        has_winner = any(each.state == "complete" for each in self.study.trials.values())
        # Downloads differ in speed, so earlier trials say nothing of how long this one may be silent.
        cause = stalls.why_stalled(number, has_winner and not self.tries_all)
        if not cause and self.budget:
            cause = stalls.why_late(number, self.budget, has_winner, self.settings.stage in BUILT_IN)
        if not cause:
            stalls.warn_of_silence(trial)
        return cause

    def end_hung(self, number: int, cause: str) -> None:
        """Records a trial that hangs as failed."""
        examples = self.study.trials[number].examples
        self.record(number, Report("failed", examples, seconds=self._stalls.seconds(number), error=cause))

    def _judge(self, number: int) -> None:
        """Asks the scheduler about a trial that has just reached a rung. One that goes on at once keeps its worker."""
        self._handed_out.discard(number)
        self._decision = None
        decision = self._decide()
        if number in decision.promote:
            self._handed_out.add(number)
        elif number not in decision.prune:
            assert self.scheduler.pauses, f"pruner '{self.scheduler.name}' must promote or prune trial {number}"
            self.study.pause(number)
        self.listener(self, self.study.trials[number])
        self._prune()

    def _prune(self) -> None:
        for number in self._decide().prune:
            self._finish(number)
        self._decision = None

    def _finish(self, number: int) -> None:
        trial = self.study.finish(number)
        self._handed_out.discard(number)
        self._decision = None
        delete_unneeded_trials(self.run, self.study.info.study, self.study.trials.values(), self.settings.keep_models)
        self.listener(self, trial)
        if self._failures.too_many_failed_alike(trial) and len(self.study.trials) < self.most_trials:
            raise SearchFailed(
                f"{MOST_ALIKE_IN_A_ROW} trials in a row failed alike. The same command goes on with the rest.\n"
                f"{trial.name} failed: {trial.error}".rstrip()
            )

    def _decide(self) -> Decision:
        """Returns the scheduler's decision, which is kept until something changes."""
        if self._decision is None:
            self._decision, self._decided_at = self.scheduler.decide(*self._state()), time.time()
        return self._decision

    def _state(self) -> tuple[list[TrialProgress], Limits]:
        """Returns the trials and the limits as the scheduler takes them."""
        trials, paused = list(self.study.trials.values()), set(self._without_worker(at_rung=True))
        costs = CostModel.from_reports(trials, self.stops, self.finish_cost)
        complete = ranked(trial for trial in trials if trial.state == "complete")
        finals = {trial.number: -float(place) for place, trial in enumerate(complete)}
        progress = []
        for trial in trials:
            silent = self._stalls.seconds(trial.number) if trial.number in self._handed_out else 0
            progress.append(
                _progress(trial, _status(trial, paused), finals.get(trial.number), self.stops, costs, silent)
            )
        budget = None if self.tries_all else self.budget
        seconds = budget.deadline - time.time() if budget else math.inf
        admits_another = not budget or budget.admits_another(trials)
        share_used = budget.share_used if budget else 0.0
        return progress, Limits(self._unstarted(), self.workers, costs, seconds, admits_another, share_used)

    def _unstarted(self) -> int:
        if (self.is_out_of_time and not self.tries_all) or first_few_failed_alike(self.study.trials):
            return 0
        return max(0, self.most_trials - len(self.study.trials))

    def _is_at_rung(self, trial: TrialRecord) -> bool:
        """Says whether a trial needs the scheduler's decision to go on. The baseline never does."""
        has_just_arrived = bool(trial.entries) and trial.entries[-1].report.kind == "rung"
        return has_just_arrived and trial.number != self.scheduler.baseline and len(trial.rung_scores) < len(self.stops)

    def _without_worker(self, at_rung: bool) -> list[int]:
        """Returns the trials that wait at a rung, or else those that a kill or a lost worker left between two."""
        idle = (t for t in self.study.trials.values() if t.state == "running" and t.number not in self._handed_out)
        return [trial.number for trial in idle if self._is_at_rung(trial) == at_rung]


def _status(trial: TrialRecord, paused: Container[int]) -> Status:
    if trial.state == "running":
        return "paused" if trial.number in paused else "running"
    if trial.entries[-1].report.kind in ("diverged", "out_of_memory", "too_slow"):
        return "diverged"
    return "failed" if trial.state == "failed" else "ended"


def _progress(
    trial: TrialRecord,
    status: Status,
    final: float | None,
    stops: tuple[int, ...],
    costs: CostModel | None,
    silent_seconds: float,
) -> TrialProgress:
    """Sums a trial up for the scheduler. The time since its last report counts as progress."""
    rungs = trial.rung_entries[: len(stops) - 1]
    start, end = rungs[-1].report.examples if rungs else 0, stops[len(rungs)]
    usual = costs.stretches[len(rungs)] if costs else 0
    done = (trial.examples - start) / max(1, end - start) + (silent_seconds / usual if usual else 0)
    pace = costs.pace(trial.seconds_at[start], len(rungs)) if costs and rungs else 1.0
    scores = tuple(trial.rung_scores[rung.report.examples] for rung in rungs)
    return TrialProgress(trial.number, status, scores, final, tuple(rung.time for rung in rungs), min(1.0, done), pace)
