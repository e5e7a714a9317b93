"""One phase under way: hands out jobs and takes in reports, whoever executes them."""

from collections.abc import Callable, Mapping, Sequence

import optuna

from pipeline.parents import parents_of
from pipeline.per_input import gathered, spread
from pipeline.planning import Plan
from pipeline.store.study import PhaseStudy
from pipeline.store.trials import PhaseInfo, TrialRecord
from pipeline.tuning.proposals import distribution, sampler
from trainables.job import Job
from trainables.reports import Report
from trainables.stages.base import Trial
from trainables.stages.registry import find_stage
from trainables.storage import fingerprint, folder_fingerprint, remove

Listener = Callable[["PhaseRun", TrialRecord], None]


class PhaseRun:
    def __init__(
        self,
        plan: Plan,
        name: str,
        earlier: Mapping[str, Sequence[TrialRecord]],
        storage: optuna.storages.BaseStorage,
        listener: Listener,
    ) -> None:
        self.phase = plan.search.phases[name]
        self._plan, self._listener = plan, listener
        stage = find_stage(self.phase.stage)
        config = stage.config_type(**self.phase.config).fitted_to(plan.dataset.counts()["train"]["questions"])
        self.examples: int = config.examples
        self.rungs = self.phase.rungs(self.examples)
        parents = parents_of(self.phase, plan.run, earlier, plan.in_other_runs)
        self._inputs = {role: parent.model for role, parent in parents.items()}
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
        self.study = PhaseStudy.open(storage, info)
        self._handed_out: set[int] = set()
        for trial in self._unfinished():
            if trial.entries and trial.entries[-1].report.is_last:  # killed just before it was told
                self.finish(trial.number)

    @property
    def waiting(self) -> int:
        """How many jobs are still to be handed out."""
        return len(self._unfinished()) + max(0, self.phase.trials - len(self.study.trials))

    def next_job(self) -> tuple[int, Job]:
        """Unfinished trials are adopted under their old numbers before any new one is proposed."""
        adopted = next((trial.number for trial in self._unfinished()), None)
        run = self._plan.run
        seed = run.record.definition["seed"]
        number = len(self.study.trials) if adopted is None else adopted
        space = {key: distribution(dimension) for key, dimension in self._space.items()}
        record = self.study.ask(space, sampler(seed, self.study.info.name, number, self.phase.trials), adopted)
        self._handed_out.add(record.number)
        self._listener(self, record)
        folder = run.trial_folder(record.phase.study, record.number)
        config = gathered(record.config, find_stage(self.phase.stage))
        resources = self._plan.resources.of_trial(self.phase.stage, config)
        trial = Trial(self._plan.dataset, run.storage / "cache", folder, self._inputs, self.rungs, seed, resources)
        return record.number, Job(self.phase.stage, config, trial, self._plan.stage_folder)

    def record(self, number: int, report: Report) -> bool:
        """Stores a report, and ends the trial if it is the last. False if it was stored before."""
        is_new = self.study.record(number, report)
        if is_new and report.is_last:
            self.finish(number)
        elif is_new:
            self._listener(self, self.study.trials[number])
        return is_new

    def finish(self, number: int) -> None:
        trial = self.study.finish(number)
        folder = self._plan.run.trial_folder(trial.phase.study, number)
        remove(folder.checkpoint if trial.state == "complete" else folder.path)
        self._listener(self, trial)

    def _unfinished(self) -> list[TrialRecord]:
        trials = self.study.trials.values()
        return [trial for trial in trials if trial.state == "running" and trial.number not in self._handed_out]
