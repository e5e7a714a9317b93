"""`--confirm`: the winner and the defaults again, through every phase, with seeds that the search never used."""

from dataclasses import replace
from itertools import takewhile

import optuna

from pipeline.engine.budget import Allowance
from pipeline.engine.per_input import gathered
from pipeline.engine.phase import Listener, PhaseRun
from pipeline.plan.parents import parents_of
from pipeline.plan.planning import Plan
from pipeline.store.trials import PhaseInfo, TrialRecord, Trials, winner, winners_key
from trainables.core.job import Job
from trainables.core.registry import find_stage

SIDES = 2
"""Even trials rerun the winner, and odd ones the defaults."""
UNLIMITED = 10**9


class Rerun(PhaseRun):
    is_rerun = True

    def __init__(
        self,
        plan: Plan,
        name: str,
        searched: Trials,
        rerun: Trials,
        storage: optuna.storages.BaseStorage,
        listener: Listener,
        allowance: Allowance | None,
    ) -> None:
        self._searched, self._rerun = searched, rerun
        # A rerun follows the one of its own number, so a phase can go only as far as those before it.
        reached = [len(list(takewhile(lambda trial: trial.state == "complete", each))) for each in rerun.values()]
        changes = {"trials": min([SIDES * plan.confirm, *reached]), "space": {}, "first_rung": None}
        changes["keep_models"] = UNLIMITED  # the verdict needs them all
        phases = plan.search.phases | {name: plan.search.phases[name].model_copy(update=changes)}
        plan = replace(plan, search=plan.search.model_copy(update={"phases": phases}))
        super().__init__(plan, name, searched, storage, listener, allowance)

    def _described(self, info: PhaseInfo) -> PhaseInfo:
        self._best = winner(self._searched[info.name])
        return replace(info, name=f"{info.name}-rerun", study=f"{info.name}-rerun-{winners_key(self._searched)}")

    def job_of(self, record: TrialRecord) -> Job:
        plan, stage, (repeat, side) = self._plan, self.phase.stage, divmod(record.number, SIDES)
        assert self._best is not None
        job, config = super().job_of(record), gathered((self._best, record)[side].config, find_stage(stage))
        own = {name: [trials[record.number]] for name, trials in self._rerun.items()}
        inputs = {
            role: parent.model
            for role, parent in parents_of(self.phase, plan.run, self._searched, plan.in_other_runs, own).items()
        }
        seed, resources = job.trial.seed + 1 + repeat, plan.resources.of_trial(stage, config)
        return replace(job, config=config, trial=replace(job.trial, inputs=inputs, seed=seed, resources=resources))


def whole_pairs(rerun: Trials) -> list[tuple[TrialRecord, TrialRecord]]:
    """The last phase's winner and defaults, for each seed at which both ran in full through every phase."""
    last = list(rerun.values())[-1]
    return [
        (last[first], last[first + 1])
        for first in range(0, len(last) - 1, SIDES)
        if all(t.state == "complete" and not t.is_cut_short for each in rerun.values() for t in each[first : first + 2])
    ]
