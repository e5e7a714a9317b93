"""One phase under way: hands out jobs and takes in reports, whoever executes them."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import optuna

from pipeline.engine import estimate
from pipeline.engine.budget import Allowance
from pipeline.engine.failures import MOST_ALIKE_IN_A_ROW, MOST_DEATHS, Deaths, Streak, first_few_failed_alike
from pipeline.engine.per_input import gathered, spread
from pipeline.engine.promotion import PLANNED_SHARE, Decision, Limits, Promoter, TrialProgress, best_first
from pipeline.engine.sampler import Point, Sampler
from pipeline.engine.scheduler import progress_of, promotes, rungs_of
from pipeline.engine.stalls import SECONDS_BETWEEN_LOOKS, Silences
from pipeline.errors import SearchFailed
from pipeline.formatting import counted, duration
from pipeline.notices import notify, warn
from pipeline.plan.memory import memory_for_trials, trial_memory, trials_that_fit
from pipeline.plan.parents import models_needed, parents_of
from pipeline.plan.planning import Plan
from pipeline.store.cache import uses_of
from pipeline.store.retention import keep_as_input, tidy
from pipeline.store.study import PhaseStudy, has_trials
from pipeline.store.trials import PhaseInfo, TrialRecord, winner
from pipeline.store.winner import UNTRAINED
from search_spaces.conditions import conditions_of
from search_spaces.schema import MOST_AUTO_TRIALS
from trainables.core.cores import granted_cores
from trainables.core.job import Job
from trainables.core.registry import BUILT_IN, find_stage
from trainables.core.reports import Report
from trainables.core.settings import StageConfig
from trainables.core.stage import PhaseFacts, TrialContext
from trainables.core.storage import fingerprint, folder_fingerprint

SECONDS_BETWEEN_DECISIONS = 2

Listener = Callable[["PhaseRun", TrialRecord], None]


class PhaseRun:
    is_rerun = False

    def __init__(
        self,
        plan: Plan,
        name: str,
        earlier: Mapping[str, Sequence[TrialRecord]],
        storage: optuna.storages.BaseStorage,
        listener: Listener,
        allowance: Allowance | None = None,
    ) -> None:
        self.phase = plan.search.phases[name]
        self._plan, self._listener, self._allowance = plan, listener, allowance
        self.trial_memory = trial_memory(plan, self.phase)
        self._stage = stage = find_stage(self.phase.stage)
        parents = parents_of(self.phase, plan.run, earlier, plan.in_other_runs)
        self._inputs = {role: parent.model for role, parent in parents.items()}
        for model in self._inputs.values():
            keep_as_input(model)
        # Keyed by content, so that trials which started from different parents are never compared.
        key = fingerprint({role: folder_fingerprint(folder) for role, folder in self._inputs.items()})
        study = f"{name}-{key[:8]}" if parents else name
        config = self._fitted_config(earlier.get(name, ()), is_new=not has_trials(storage, study))
        defaults = spread(config.model_dump(mode="json"), stage, parents, by_position=True)
        space = spread(self.phase.space, stage, parents)
        conditions = spread(conditions_of(type(config), self.phase.conditions), stage, parents)
        self._sampler = Sampler(self.phase.sampler, space, plan.run.record.definition.seed, defaults, conditions)
        rank_by, minimizes = self.phase.ranking(stage.rank_by)
        dev_questions = plan.dataset.counts()["dev"]["questions"]
        info = PhaseInfo(
            name=name,
            study=study,
            stage=self.phase.stage,
            rank_by=rank_by,
            config=defaults,
            searched=list(self._sampler.space),
            parents={role: parent.name for role, parent in parents.items()},
            minimizes=minimizes,
            rungs=list(rungs_of(self.phase, config, dev_questions)),
            promotes=promotes(self.phase),
        )
        self.study = PhaseStudy.open(storage, self._described(info))
        info = self.study.info  # a study that was begun before keeps its length and its rungs
        self.examples: int = info.config["examples"]
        self.rungs = self.phase.rungs(self.examples) if info.rungs is None else tuple(info.rungs)
        self.promotes = info.promotes and bool(self.rungs)
        self.workers, self._knows_workers = 1, False
        at_rung = config.evaluation_cost(min(dev_questions, getattr(config, "rung_questions", dev_questions)))
        self._finish_cost = 1 + config.evaluation_cost(dev_questions) / max(1, at_rung)
        self._decision: Decision | None = None
        self._decided_at = 0.0

        # Downloads are only scored, and a later phase chooses among them, so none may be left out.
        self._tries_all = self.phase.stage == UNTRAINED and bool(self.phase.space) and not plan.defaults_only
        self._most_trials = MOST_AUTO_TRIALS if self._tries_all else self.phase.most_trials
        self._queued = self._first_points()
        self._fit_trials_to_space()
        ended_at = plan.run.record.out_of_time.get(info.study, 0)
        self.is_out_of_time = ended_at >= (1 if self.phase.trials == "auto" else self.phase.trials)
        self._handed_out: set[int] = set()
        self._repeated_seconds: dict[int, float] = {}
        self._deaths, self._streak = Deaths(), Streak()
        self._silences = Silences(self.study.trials.values(), self.phase.stall_minutes)
        self._models_kept = models_needed(plan.search, name)
        self._tidy()
        for trial in self._unfinished():
            if trial.entries and trial.entries[-1].report.is_last:  # killed just before it was told
                self.finish(trial.number)

    def set_workers(self, count: int) -> None:
        """How many trials can run at once. More workers let more trials pass a rung."""
        if max(1, count) != self.workers:
            self.workers, self._decision = max(1, count), None
        self._knows_workers = True

    @property
    def waiting(self) -> int:
        """How many jobs could be handed out now. While trials run, more may follow from their results."""
        if not self.promotes:
            return len(self._unfinished()) + self._admissible()
        if time.time() - self._decided_at > SECONDS_BETWEEN_DECISIONS and self._allowance:
            self._decision = None
        if not self._knows_workers and (paused := self._paused()):  # their fate depends on the number of workers
            return len(self._unfinished()) + len(paused)
        decision = self._decide()
        count = len(self._unfinished()) + len(decision.promote) + decision.new_trials
        if not count and not self._handed_out:
            self._prune_paused()
            self.is_out_of_time |= self._unstarted() > 0
        return count

    @property
    def asked_trials(self) -> int:
        """A higher `--trials` than this extends a phase that `--hours` has ended."""
        return len(self.study.trials) if self.phase.trials == "auto" else self.phase.trials

    @property
    def expected_trials(self) -> int:
        """How many trials the phase will probably have had when it ends."""
        started = len(self.study.trials)
        if self.promotes and (decision := self._decide()).seconds is not None:
            return started + decision.new_trials
        return max(started, 1) if self._most_trials == MOST_AUTO_TRIALS else started + self._unstarted()

    def seconds_left(self) -> float | None:
        """None until enough has been reported to tell the speed."""
        if self.promotes:
            # A long stretch brings no new decision. One made for the screen is not kept, lest it change the search.
            is_old = self._decision and time.time() - self._decided_at >= SECONDS_BETWEEN_DECISIONS
            return (self._decision_now() if is_old else self._decide()).seconds
        trials = list(self.study.trials.values())
        return estimate.seconds_left(trials, self._most_trials, self.rungs, self.phase.reduction, self.workers)

    def has_worker(self, number: int) -> bool:
        """Whether a trial that was handed out should be asked for its next report."""
        return number in self._handed_out

    def is_paused(self, number: int) -> bool:
        return self.study.trials[number].is_paused

    def next_job(self) -> tuple[int, Job]:
        """Unfinished trials are adopted under their old numbers first, then paused ones promoted, then one proposed."""
        self._knows_workers = True
        ready = [trial.number for trial in self._unfinished()] or (self._decide().promote if self.promotes else [])
        record = self.study.ask(self._sampler.distributions, self._choose, ready[0] if ready else None)
        self._handed_out.add(record.number)
        self._decision = None
        self._silences.hear(record.number)
        self._listener(self, record)
        return record.number, self.job_of(record)

    def job_of(self, record: TrialRecord) -> Job:
        plan, run = self._plan, self._plan.run
        config = gathered(record.config, self._stage)
        trial = TrialContext(
            dataset=plan.dataset,
            cache=run.storage / "cache",
            folder=run.trial_folder(record.phase.study, record.number),
            inputs=self._inputs,
            rungs=self.rungs,
            seed=run.record.definition.seed,
            resources=plan.resources.of_trial(self.phase.stage, config),
            deadline=self._allowance.deadline if self._allowance else None,
        )
        return Job(self.phase.stage, config, trial, plan.stage_folder, uses_of(run))

    def record(self, number: int, report: Report) -> bool:
        """Stores a report, and ends or pauses the trial if that follows. False if it was stored before."""
        if report.kind == "halted":
            raise SearchFailed(f"{report.error} Nothing is lost: the same command goes on from here.")
        self._silences.hear(number, 0.0 if report.error else report.seconds)
        # A trial that goes on repeats its reports first. Their time is what going on has cost.
        report = replace(self._checked(number, report), seconds=report.seconds + self._repeated_seconds.pop(number, 0))
        if not self.study.record(number, report):
            self._repeated_seconds[number] = report.seconds
            return False
        if report.is_last or self._is_overdue():
            self.finish(number)
        elif self._is_at_rung(self.study.trials[number]):
            self._pause_or_promote(number)
        else:
            self._listener(self, self.study.trials[number])
        return True

    def finish(self, number: int) -> None:
        trial = self.study.finish(number)
        self._handed_out.discard(number)
        self._decision = None
        self._tidy()
        self._listener(self, trial)
        if self._streak.is_one_too_many(trial) and len(self.study.trials) < self._most_trials:
            raise SearchFailed(
                f"{MOST_ALIKE_IN_A_ROW} trials in a row failed alike. The same command goes on with the rest.\n"
                f"{trial.name} failed: {trial.error}".rstrip()
            )

    def take_back(self, number: int, is_suspect: bool) -> None:
        """A trial that lost its worker is handed out again, unless it seems to be what kills them."""
        trial = self.study.trials[number]
        self._handed_out.discard(number)
        self._decision = None
        if trial.state == "running" and is_suspect and self._deaths.is_one_too_many(trial):
            cause = f"its worker died {MOST_DEATHS} times at the same point, most often from a lack of memory"
            self.record(number, Report("out_of_memory", trial.examples, error=cause))

    def end_hung_trials(self) -> set[int]:
        """Records them as failed. The caller ends their workers."""
        causes = {number: cause for number in sorted(self._handed_out) if (cause := self.why_hung(number))}
        for number, cause in causes.items():
            self.end_hung(number, cause)
        return set(causes)

    def why_hung(self, number: int) -> str | None:
        """It is to be asked every few seconds while the trial has a worker."""
        silences, trial = self._silences, self.study.trials[number]
        if silences.seconds(number) < SECONDS_BETWEEN_LOOKS:
            return None
        silences.look(number, self._plan.run.trial_folder(trial.phase.study, number))
        has_winner = any(each.state == "complete" for each in self.study.trials.values())
        # One download says nothing of how long the next takes to score.
        cause = silences.why_stalled(number, has_winner and not self._tries_all)
        if not cause and self._allowance:
            cause = silences.why_late(number, self._allowance, has_winner, self.phase.stage in BUILT_IN)
        if not cause and silences.is_worth_a_notice(number):
            silence = duration(silences.seconds(number))
            warn(f"{trial.name} has reported nothing for {silence}. --set stall_minutes puts a limit on that.")
        return cause

    def end_hung(self, number: int, cause: str) -> None:
        examples = self.study.trials[number].examples
        self.record(number, Report("failed", examples, seconds=self._silences.seconds(number), error=cause))

    def _fitted_config(self, searched: Sequence[TrialRecord], is_new: bool) -> StageConfig:
        """Trial 0's config as it is run. A phase that repeats a searched one takes that one's length."""
        config: StageConfig = self._stage.config_type(**self.phase.config)
        plan, allowance = self._plan, self._allowance
        if is_new and not searched:
            seconds = allowance.deadline - allowance.start if allowance else None
            resources = plan.resources.of_trial(self.phase.stage, self.phase.config)
            # Where trials will run is not known yet, so this machine's cores stand in for a worker's.
            at_once = min((self.phase.most_trials + 1) // 2, trials_that_fit(memory_for_trials(), self.trial_memory))
            cpus = self.phase.cpus_per_trial or max(1, granted_cores() // at_once)
            facts = PhaseFacts(plan.dataset, plan.run.storage / "cache", self._inputs, resources, seconds, cpus)
            fitted: StageConfig = self._stage.fitted(config, facts)
            return fitted
        config = config.fitted_to(plan.dataset.counts()["train"]["questions"])
        return config.model_copy(update={"examples": searched[0].phase.config["examples"]}) if searched else config

    def _first_points(self) -> list[Point]:
        """The defaults, then the points of a warm start."""
        info, points = self.study.info, []
        warm: list[Point] = self._plan.run.record.warm_start.get("points", {}).get(info.name, [])
        for changes in [Point(), *warm]:
            point = self._sampler.used({key: info.config[key] for key in self._sampler.space} | changes)
            if point not in points:
                points.append(point)
        return points

    def _fit_trials_to_space(self) -> None:
        """Lowers the number of trials to that of the points, as all trials share a seed and a repeat adds nothing."""
        known = [trial.params for trial in self.study.trials.values()] + self._queued[len(self.study.trials) :]
        points = len(known) + self._sampler.count_untried(known)
        if not self.phase.space or points >= self._most_trials:
            return
        self._most_trials = int(points)
        if not self._tries_all and len(self.study.trials) < points:
            size = counted(self._most_trials, "different trial")
            notify(f"The space of '{self.study.info.name}' holds only {size}, so the phase ends there.")

    def _choose(self, number: int) -> Point:
        if number < len(self._queued):
            return self._queued[number]
        trials, progress = self.study.trials, self._progress()
        order = best_first(progress)
        pending = [trials[each.number].params for each in progress if each.status == "running" and not each.scores]
        tried = [trial.params for trial in trials.values()]
        return self._sampler.propose(
            number, [trials[each].params for each in order], pending, tried, self.expected_trials
        )

    def _checked(self, number: int, report: Report) -> Report:
        """A trial that ends without the metric that ranks it has failed."""
        metrics, wanted = self.study.trials[number].metrics | report.metrics, self.study.info.rank_by
        if report.kind != "complete" or wanted in metrics:
            return report
        cause = f"it reports no metric '{wanted}' to be ranked by, only {', '.join(sorted(metrics))}"
        return replace(report, kind="failed", error=cause)

    def _unstarted(self) -> int:
        if (self.is_out_of_time and not self._tries_all) or first_few_failed_alike(self.study.trials):
            return 0
        return max(0, self._most_trials - len(self.study.trials))

    def _admissible(self) -> int:
        """How many more trials may start, where promotion does not plan the time."""
        if self._unstarted() and self._allowance and not self._tries_all:
            self.is_out_of_time = not self._allowance.admits_another(list(self.study.trials.values()))
        return self._unstarted()

    def _decide(self) -> Decision:
        if self._decision is None:
            self._decision, self._decided_at = self._decision_now(), time.time()
        return self._decision

    def _decision_now(self) -> Decision:
        trials, stops = list(self.study.trials.values()), (*self.rungs, self.examples)
        costs = estimate.stretch_seconds(trials, stops, self._finish_cost)
        seconds = PLANNED_SHARE * (self._allowance.deadline - time.time()) if self._allowance else math.inf
        is_too_late = self._allowance and not costs and not self._allowance.admits_another(trials)
        limits = Limits(0 if is_too_late else self._unstarted(), self.workers, costs, seconds)
        promoter = Promoter([rung / self.examples for rung in self.rungs], self.phase.reduction)
        return promoter.decide(self._progress(costs), limits)

    def _pause_or_promote(self, number: int) -> None:
        """A trial that would be promoted at once keeps its worker."""
        self._handed_out.discard(number)
        self._decision = None
        decision = self._decide()
        if number in decision.promote:
            self._handed_out.add(number)
        elif number not in decision.prune:
            self.study.pause(number)
        self._listener(self, self.study.trials[number])
        self._prune_paused()
        self._decision = None

    def _prune_paused(self) -> None:
        for number in self._decide().prune:
            self.finish(number)

    def _progress(self, costs: Sequence[float] | None = None) -> list[TrialProgress]:
        silent = {number: self._silences.seconds(number) for number in self._handed_out}
        return progress_of(self.study.trials.values(), (*self.rungs, self.examples), self._paused(), costs, silent)

    def _tidy(self) -> None:
        tidy(self._plan.run, self.study.info.study, self.study.trials.values(), self._models_kept)

    def _described(self, info: PhaseInfo) -> PhaseInfo:
        return info

    def _is_overdue(self) -> bool:
        """For a stage that pays no heed to its deadline. Until there is a winner, it may go on."""
        is_over = self._allowance and self._allowance.is_over and not self._tries_all
        return bool(is_over and winner(self.study.trials.values()))

    def _is_at_rung(self, trial: TrialRecord) -> bool:
        """Whether it has to be promoted before it may go on. Trial 0 never has."""
        if not self.promotes or not trial.number or not trial.entries or trial.entries[-1].report.kind != "rung":
            return False
        return tuple(trial.rung_scores) == self.rungs[: len(trial.rung_scores)]

    def _without_worker(self) -> list[TrialRecord]:
        return [t for t in self.study.trials.values() if t.state == "running" and t.number not in self._handed_out]

    def _paused(self) -> set[int]:
        return {trial.number for trial in self._without_worker() if self._is_at_rung(trial)}

    def _unfinished(self) -> list[TrialRecord]:
        """The trials that a kill or a lost worker left between two rungs."""
        return [trial for trial in self._without_worker() if not self._is_at_rung(trial)]
