"""Compares the winner with trial 0 question by question."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pipeline.engine.reruns import SIDES, whole_pairs
from pipeline.notices import notify
from pipeline.plan.planning import Plan
from pipeline.store.trials import TrialRecord, Trials, ranked, winners_key
from trainables.core.registry import find_stage
from trainables.scoring.bootstrap import paired_interval
from trainables.stages.base import AnsweringStage

Compute = Callable[[Callable[[], Any]], Any]
"""Runs a piece of work where the GPUs are."""

FEWEST_GROUPS = 5
"""A bootstrap over fewer gives far too narrow an interval."""


def give_verdict(plan: Plan, searched: Trials, rerun: Trials, compute: Compute) -> None:
    """Stores it in the run's record. One on the same winners stays, unless there are reruns."""
    record, last = plan.run.record, list(searched.values())[-1]
    pairs, best = whole_pairs(rerun) if rerun else [], ranked(last)[0]
    if rerun and len(pairs) < plan.confirm:
        notify(f"warning: only {len(pairs)} of the {plan.confirm} seeds ran in full. A higher --confirm adds new ones.")
    about = {"winners": winners_key(searched), "seeds": len(pairs)}
    if not rerun and record.verdict.get("winners") == about["winners"]:
        return
    if not pairs and best.number and last[0].state == "complete":
        pairs = [(best, last[0])]
    stage = find_stage(best.phase.stage)
    compared = _compare(plan, stage, pairs, compute) if pairs and isinstance(stage, AnsweringStage) else {}
    record.verdict = about | compared
    if doubt := _doubt(pairs, rerun):
        record.verdict |= {"is_real": False, "doubt": doubt}
    plan.run.save()


def _doubt(pairs: Sequence[tuple[TrialRecord, TrialRecord]], rerun: Trials) -> str | None:
    """What makes the comparison favour the winner."""
    if lost := [trial for each in rerun.values() for trial in each[::SIDES] if trial.state in ("diverged", "failed")]:
        return f"A rerun of the winner {lost[0].state}, and only the others are counted."
    return "--hours cut trial 0 short, so it is no fair rival." if pairs and pairs[0][1].is_cut_short else None


def _compare(
    plan: Plan, stage: AnsweringStage[Any], pairs: Sequence[tuple[TrialRecord, TrialRecord]], compute: Compute
) -> dict[str, Any]:
    """Each pair is the winner and the defaults at one seed. Every model keeps the threshold that it has from dev."""
    name = "test" if "test" in plan.run.record.data_counts else "dev"

    def f1_by_question(trial: TrialRecord) -> list[float]:
        model = plan.run.existing_model(trial.phase.study, trial.number)
        return compute(partial(stage.f1_by_question, model, plan.dataset, name, plan.run.storage / "cache"))

    scores = np.array([[f1_by_question(trial) for trial in pair] for pair in pairs])
    split = plan.dataset.split(name)
    groupings: dict[str, Sequence[str | int]] = {
        "articles": [split.contexts[question.context].article for question in split.questions],
        "contexts": [question.context for question in split.questions],
        "questions": range(len(split.questions)),
    }
    unit = next((unit for unit, groups in groupings.items() if len(set(groups)) >= FEWEST_GROUPS), "questions")
    interval, groups = paired_interval(scores[:, 0] - scores[:, 1], groupings[unit]), len(set(groupings[unit]))
    return {
        "split": name,
        "winner_f1": float(scores[:, 0].mean()),
        "default_f1": float(scores[:, 1].mean()),
        **interval._asdict(),
        "over": f"{groups} {unit}",
        "is_real": interval.low > 0 and groups >= FEWEST_GROUPS,
    }
