"""One phase under way: hands out jobs and takes in reports, whoever executes them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import optuna

from pipeline.engine.budget import Allowance
from pipeline.engine.failures import MOST_ALIKE_IN_A_ROW, MOST_DEATHS, Deaths, Streak, first_few_failed_alike
from pipeline.engine.per_input import gathered, spread
from pipeline.engine.sampler import Point, Space, distribution, propose
from pipeline.errors import SearchFailed
from pipeline.plan.parents import models_needed, parents_of
from pipeline.plan.planning import Plan
from pipeline.store.retention import keep_as_input, tidy
from pipeline.store.study import PhaseStudy
from pipeline.store.trials import PhaseInfo, TrialRecord, winner
from trainables.core.job import Job
from trainables.core.registry import find_stage
from trainables.core.reports import Report
from trainables.core.stage import TrialContext
from trainables.core.storage import fingerprint, folder_fingerprint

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
        stage = find_stage(self.phase.stage)
        config = stage.config_type(**self.phase.config).fitted_to(plan.dataset.counts()["train"]["questions"])
        self.examples: int = config.examples
        self.rungs = self.phase.rungs(self.examples)
        parents = parents_of(self.phase, plan.run, earlier, plan.in_other_runs)
        self._inputs = {role: parent.model for role, parent in parents.items()}
        for model in self._inputs.values():
            keep_as_input(model)
        self._space = spread(self.phase.space, stage, parents)
        # Keyed by content, so that trials which started from different parents are never compared.
        key = fingerprint({role: folder_fingerprint(folder) for role, folder in self._inputs.items()})
        info = PhaseInfo(
            name=name,
            study=f"{name}-{key[:8]}" if parents else name,
            stage=self.phase.stage,
            rank_by=stage.rank_by,
            config=spread(config.model_dump(mode="json"), stage, parents, by_position=True),
            searched=list(self._space),
            parents={role: parent.name for role, parent in parents.items()},
        )
        self.study = PhaseStudy.open(storage, self._described(info))
        self.is_out_of_time = plan.run.record.out_of_time.get(self.study.info.study, 0) >= self.phase.trials
        self._handed_out: set[int] = set()
        self._deaths, self._streak, self._models_kept = Deaths(), Streak(), models_needed(plan.search, name)
        self._tidy()
        for trial in self._unfinished():
            if trial.entries and trial.entries[-1].report.is_last:  # killed just before it was told
                self.finish(trial.number)

    @property
    def waiting(self) -> int:
        """How many jobs are still to be handed out."""
        new = max(0, self.phase.trials - len(self.study.trials))
        if new and self._allowance and not self._allowance.admits_another(list(self.study.trials.values())):
            self.is_out_of_time = True
        return len(self._unfinished()) + (
            0 if self.is_out_of_time or first_few_failed_alike(self.study.trials) else new
        )

    def next_job(self) -> tuple[int, Job]:
        """Unfinished trials are adopted under their old numbers before any new one is proposed."""
        adopted = next((trial.number for trial in self._unfinished()), None)
        space = {key: distribution(dimension) for key, dimension in self._space.items()}
        record = self.study.ask(space, partial(self._choose, space), adopted)
        self._handed_out.add(record.number)
        self._listener(self, record)
        return record.number, self.job_of(record)

    def job_of(self, record: TrialRecord) -> Job:
        plan, run = self._plan, self._plan.run
        config = gathered(record.config, find_stage(self.phase.stage))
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
        return Job(self.phase.stage, config, trial, plan.stage_folder)

    def record(self, number: int, report: Report) -> bool:
        """Stores a report, and ends the trial if it is the last. False if it was stored before."""
        if report.kind == "halted":
            raise SearchFailed(f"{report.error} Nothing is lost: the same command goes on from here.")
        is_new = self.study.record(number, report)
        if (is_new and report.is_last) or (is_new and self._is_overdue()):
            self.finish(number)
        elif is_new:
            self._listener(self, self.study.trials[number])
        return is_new

    def finish(self, number: int) -> None:
        trial = self.study.finish(number)
        self._tidy()
        self._listener(self, trial)
        if self._streak.is_one_too_many(trial) and len(self.study.trials) < self.phase.trials:
            raise SearchFailed(
                f"{MOST_ALIKE_IN_A_ROW} trials in a row failed alike. The same command goes on with the rest.\n"
                f"{trial.name} failed: {trial.error}".rstrip()
            )

    def take_back(self, number: int, is_suspect: bool) -> None:
        """A trial that lost its worker is handed out again, unless it seems to be what kills them."""
        trial = self.study.trials[number]
        self._handed_out.remove(number)
        if trial.state == "running" and is_suspect and self._deaths.is_one_too_many(trial):
            cause = f"its worker died {MOST_DEATHS} times at the same point, most often from a lack of memory"
            self.record(number, Report("out_of_memory", trial.examples, error=cause))

    def _tidy(self) -> None:
        tidy(self._plan.run, self.study.info.study, self.study.trials.values(), self._models_kept)

    def _described(self, info: PhaseInfo) -> PhaseInfo:
        return info

    def _choose(self, space: Space, study: optuna.Study, trial: optuna.trial.FrozenTrial) -> Point:
        """The defaults, then the points of a warm start, then TPE's."""
        record, info = self._plan.run.record, self.study.info
        queued: list[Point] = []
        warm: list[Point] = record.warm_start.get("points", {}).get(info.name, [])
        for changes in ({}, *warm):
            if (point := {key: info.config[key] for key in space} | changes) not in queued:
                queued.append(point)
        if trial.number < len(queued):
            return queued[trial.number]
        tried = [other.params for other in self.study.trials.values() if other.number != trial.number]
        return propose(study, trial, space, record.definition.seed, self.phase.trials, tried)

    def _is_overdue(self) -> bool:
        """For a stage that pays no heed to its deadline. Until there is a winner, it may go on."""
        return bool(self._allowance and self._allowance.is_over and winner(self.study.trials.values()))

    def _unfinished(self) -> list[TrialRecord]:
        trials = self.study.trials.values()
        return [trial for trial in trials if trial.state == "running" and trial.number not in self._handed_out]
