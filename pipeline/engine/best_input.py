"""The best model that a run's last phase begins with, such as a classifier's solver. A winner has to beat it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import optuna

from pipeline.engine.ensembling import with_ensemble_phase
from pipeline.engine.phase import Listener, PhaseRun
from pipeline.engine.scorer import Compute, answers_questions
from pipeline.plan.parents import Parent
from pipeline.plan.planning import Plan
from pipeline.store.trials import PhaseInfo, TrialRecord, Trials, winner
from pipeline.store.winner import BEST_INPUT, UNTRAINED
from search_spaces.inputs import Origin, origins
from trainables.core.storage import MODEL_RECORD
from trainables.datasets.dataset import Dataset
from trainables.models.kinds import ModelRecord

OTHER_RUN = "run:other"


class InputRun(PhaseRun):
    """One trial that holds another run's model, scored on this run's dev split, so that this run can hand it over."""

    def __init__(self, plan: Plan, parent: Parent, storage: optuna.storages.BaseStorage, listener: Listener) -> None:
        plan = replace(
            with_ensemble_phase(plan, BEST_INPUT, OTHER_RUN), in_other_runs={Origin.parse(OTHER_RUN): [parent]}
        )
        super().__init__(plan, BEST_INPUT, {}, storage, listener)

    def _described(self, info: PhaseInfo) -> PhaseInfo:
        return replace(info, study=info.study.replace(BEST_INPUT, f"{BEST_INPUT}-of", 1))


def inputs_in_this_run(plan: Plan, name: str, searched: Trials) -> list[TrialRecord]:
    """The best trial of each trained phase that answers questions, and that the phase `name` builds on."""
    earlier = (str(origin.phase) for origin in _ancestors(plan, name) if not origin.run)
    best = [trial for phase in earlier if (trial := winner(searched[phase]))]
    return [trial for trial in best if answers_questions(trial) and trial.phase.stage != UNTRAINED]


def best_in_other_runs(plan: Plan, name: str, compute: Compute) -> Parent | None:
    """The model with the best F1 on dev, of those from other runs that the phase `name` builds on."""
    given = [parent for origin in _ancestors(plan, name) if origin.run for parent in plan.in_other_runs[origin]]
    parents = [each for parent in given for each in (parent, parent.own_input) if each and _answers(each.model)]
    if len(parents) < 2:
        return next(iter(parents), None)
    scores = compute(partial(_dev_f1, [each.model for each in parents], plan.dataset, plan.run.storage / "cache"))
    return parents[scores.index(max(scores))]


def _ancestors(plan: Plan, name: str) -> Iterator[Origin]:
    for _, origin in origins(plan.search.phases[name]):
        yield origin
        if not origin.run:
            yield from _ancestors(plan, str(origin.phase))


def _answers(model: Path) -> bool:
    return (model / MODEL_RECORD).exists() and ModelRecord.read(model).kind.answers


def _dev_f1(models: Sequence[Path], dataset: Dataset, cache: Path) -> list[float]:
    from trainables.inference.answering import dev_predictions  # slow to import

    dev = dataset.split("dev")
    return [dev_predictions(model, dataset, cache).choices(dev).metrics()["f1"] for model in models]
