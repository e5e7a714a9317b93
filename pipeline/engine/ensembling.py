"""Trials that train nothing, and hold finished models so that a run can hand them over.

One is an ensemble of the last phase's best trials. The other is the best model of another run that the last phase
builds on, as an ensemble of one. Judging either takes only the spans that the models saved for dev.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.engine.evaluator import Compute, answers_questions
from pipeline.engine.opening import PhaseSpec, content_key
from pipeline.plan.parents import Parent, best_of
from pipeline.plan.planning import Plan
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials, best_complete, ranked
from pipeline.store.verdict import EnsembleGain
from pipeline.store.winner import BEST_INPUT
from search_spaces.schema import Phase, ancestors
from trainables.core.checksums import fingerprint
from trainables.core.reports import is_collapsed
from trainables.core.stage import find_stage
from trainables.datasets.dataset import Dataset
from trainables.datasets.examples import Split
from trainables.inference.answering import spans_on_dev
from trainables.models.config import MODEL_RECORD, ModelRecord
from trainables.scoring.intervals import articles_by_question, paired_gain
from trainables.scoring.metrics import Choices, cross_validated
from trainables.scoring.spans import Member, NBestSpans, combine

ENSEMBLE = "ensemble"
"""The stage that both kinds of trial run."""
MOST_MEMBERS = 3


def possible_members(trials: Sequence[TrialRecord], has_model: Callable[[TrialRecord], bool]) -> list[TrialRecord]:
    """Returns a phase's best few trials, down to the first that is unfinished, has learned nothing or lost its model.

    There are none unless the trials are single models that answer questions, are ranked by F1 and need not be fast.
    """
    members = []
    for trial in ranked(trials)[:MOST_MEMBERS]:
        phase = trial.phase
        if phase.rank_by != "f1" or phase.minimizes or phase.stage == ENSEMBLE or not answers_questions(phase.stage):
            break
        if trial.state != "complete" or is_collapsed(trial.metrics) or phase.trades_for_speed or not has_model(trial):
            break
        members.append(trial)
    return members


def judge_ensemble(plan: Plan, members: Sequence[TrialRecord], dev: Split) -> EnsembleGain:
    """Finds how many of the members make the best ensemble, and its gain over the best of them alone."""
    models = [plan.run.existing_model(trial.phase.study, trial.number) for trial in members]
    spans = [spans_on_dev(model, plan.dataset, plan.run.storage / "cache") for model in models]
    size, figures = held_out_gain(spans, dev)
    return EnsembleGain(split="dev", trials=[each.name for each in members[:size]], sizes=len(members) - 1, **figures)


def held_out_gain(members: Sequence[NBestSpans], dev: Split) -> tuple[int, dict[str, Any]]:
    """Returns the best size of ensemble and its gain, cross-validated so that no question chooses its own model."""
    sizes = range(2, len(members) + 1)
    alone = [each.choices(dev) for each in members]
    together = [combine([Member(each, 1.0, False) for each in members[:n]], "weighted").choices(dev) for n in sizes]
    gains = _cross_validated(together, dev) - _cross_validated(alone, dev)
    return sizes[int(np.argmax([each.metrics()["f1"] for each in together]))], paired_gain(gains, dev)


def _cross_validated(candidates: Sequence[Choices], dev: Split) -> NDArray[np.float64]:
    return np.array([100 * outcome.f1 for outcome in cross_validated(candidates, articles_by_question(dev))])


def ensemble_spec(run: Run, members: Sequence[TrialRecord]) -> PhaseSpec:
    """Specifies the one trial that combines these members with equal weights."""
    parents = {f"members_{at}": parent for at, parent in enumerate(best_of(run, members, len(members)), start=1)}
    return _spec(ENSEMBLE, fingerprint([member.key for member in members])[:8], parents)


def input_spec(parent: Parent) -> PhaseSpec:
    """Specifies the one trial that scores another run's model on this run's dev split."""
    parents = {"members_1": parent}
    return _spec(BEST_INPUT, content_key(parents), parents)


def _spec(name: str, key: str, parents: Mapping[str, Parent]) -> PhaseSpec:
    settings = Phase(stage=ENSEMBLE, trials=1, first_rung=None)
    return PhaseSpec(name, f"{name}-of-{key}", settings, find_stage(ENSEMBLE).config_type(), parents)


def inputs_in_this_run(plan: Plan, name: str, searched: Trials) -> list[TrialRecord]:
    """Returns the best trial of each trained phase that answers questions, and that the phase `name` builds on."""
    earlier = (str(origin.phase) for origin in ancestors(plan.search.phases, name) if not origin.run)
    best = [trial for phase in earlier if (trial := best_complete(searched[phase]))]
    return [trial for trial in best if answers_questions(trial.phase.stage) and not trial.phase.is_untrained]


def best_in_other_runs(plan: Plan, name: str, compute: Compute) -> Parent | None:
    """Returns the model with the best F1 on dev, of those from other runs that the phase `name` builds on."""
    given = [each for origin in ancestors(plan.search.phases, name) for each in plan.in_other_runs.get(origin, ())]
    parents = [each for parent in given for each in (parent, parent.own_input) if each and _answers(each.model)]
    if len(parents) < 2:
        return next(iter(parents), None)
    scores = compute(partial(_dev_f1, [each.model for each in parents], plan.dataset, plan.run.storage / "cache"))
    return parents[scores.index(max(scores))]


def _answers(model: Path) -> bool:
    return (model / MODEL_RECORD).exists() and ModelRecord.read(model).kind.answers


def _dev_f1(models: Sequence[Path], dataset: Dataset, cache: Path) -> list[float]:
    dev = dataset.split("dev")
    return [spans_on_dev(model, dataset, cache).choices(dev).metrics()["f1"] for model in models]
