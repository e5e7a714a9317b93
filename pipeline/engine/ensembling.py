"""An ensemble of the last phase's best trials, as a last candidate. Judging it takes only their saved spans on dev."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
from numpy.typing import NDArray

from pipeline.engine.phase import Listener, PhaseRun
from pipeline.plan.planning import Plan
from pipeline.store.trials import PhaseInfo, TrialRecord, Trials, ranked
from search_spaces.schema import Phase
from trainables.core.registry import find_stage
from trainables.core.reports import is_collapsed
from trainables.core.storage import fingerprint
from trainables.datasets.examples import Split
from trainables.scoring.abstaining import Choices, cross_validated
from trainables.scoring.combining import Member, combine
from trainables.scoring.intervals import articles_by_question, paired_gain
from trainables.scoring.predictions import Predictions

ENSEMBLE = "ensemble"
MOST_MEMBERS = 3


class EnsembleRun(PhaseRun):
    """One trial of the `ensemble` stage, with equal weights."""

    def __init__(
        self,
        plan: Plan,
        members: Sequence[TrialRecord],
        searched: Trials,
        storage: optuna.storages.BaseStorage,
        listener: Listener,
    ) -> None:
        self._study_name = study_of(members)
        plan = with_ensemble_phase(plan, ENSEMBLE, f"{members[0].phase.name}:best{len(members)}")
        super().__init__(plan, ENSEMBLE, searched, storage, listener)

    def _described(self, info: PhaseInfo) -> PhaseInfo:
        return replace(info, study=self._study_name)


def with_ensemble_phase(plan: Plan, name: str, members: str) -> Plan:
    """The plan with one more phase, which is one trial of the `ensemble` stage at its defaults."""
    config = find_stage(ENSEMBLE).config_type().model_dump(mode="json")
    phase = Phase(stage=ENSEMBLE, inputs={"members": [members]}, trials=1, config=config, first_rung=None)
    return replace(plan, search=plan.search.model_copy(update={"phases": plan.search.phases | {name: phase}}))


def study_of(members: Sequence[TrialRecord]) -> str:
    return f"{ENSEMBLE}-of-{fingerprint([member.key for member in members])[:8]}"


def possible_members(trials: Sequence[TrialRecord], has_model: Callable[[TrialRecord], bool]) -> list[TrialRecord]:
    """The best few, down to the first that is unfinished, has learned nothing or has lost its model."""
    members = []
    for trial in ranked(trials)[:MOST_MEMBERS]:
        if trial.state != "complete" or is_collapsed(trial.metrics) or not has_model(trial):
            break
        members.append(trial)
    return members


def judge_ensemble(plan: Plan, members: Sequence[TrialRecord], dev: Split) -> tuple[int, dict[str, Any]]:
    """How many of the members make the best ensemble, and its gain over the best of them alone."""
    from trainables.inference.answering import dev_predictions  # slow to import

    models = [plan.run.existing_model(trial.phase.study, trial.number) for trial in members]
    return held_out_gain([dev_predictions(model, plan.dataset, plan.run.storage / "cache") for model in models], dev)


def held_out_gain(members: Sequence[Predictions], dev: Split) -> tuple[int, dict[str, Any]]:
    """Cross-validates over dev's articles, so that no question helps to choose its own model or threshold."""
    sizes = range(2, len(members) + 1)
    alone = [each.choices(dev) for each in members]
    together = [combine([Member(each, 1.0, False) for each in members[:n]], "weighted").choices(dev) for n in sizes]
    gains = _cross_validated(together, dev) - _cross_validated(alone, dev)
    return sizes[int(np.argmax([each.metrics()["f1"] for each in together]))], paired_gain(gains, dev)


def _cross_validated(candidates: Sequence[Choices], dev: Split) -> NDArray[np.float64]:
    return np.array([100 * outcome.f1 for outcome in cross_validated(candidates, articles_by_question(dev))])
