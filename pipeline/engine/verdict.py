"""Compares the winner with the best untrained reader and with trial 0, question by question."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.engine.reruns import SIDES, whole_pairs
from pipeline.engine.scorer import Scorer, answers_questions
from pipeline.notices import notify
from pipeline.plan.planning import Plan
from pipeline.store.trials import TrialRecord, Trials, ranked, winners_key
from pipeline.store.winner import best_untrained, final_trial
from trainables.scoring.bootstrap import paired_gain

Pair = tuple[TrialRecord, TrialRecord]


def give_verdict(
    plan: Plan, best: TrialRecord, searched: Trials, rerun: Trials, scorer: Scorer, ensemble: Mapping[str, Any]
) -> None:
    """Stores it in the run's record. One on the same winners stays, unless there are reruns.

    `ensemble` says how that candidate fared, if it was tried.
    """
    record, last = plan.run.record, ranked(list(searched.values())[-1])
    pairs = whole_pairs(rerun) if rerun else []
    if rerun and len(pairs) < plan.confirm:
        notify(f"warning: only {len(pairs)} of the {plan.confirm} seeds ran in full. A higher --confirm adds new ones.")
    about = {"winners": winners_key(searched), "winner_key": best.key, "winner": best.name}
    stored = {"winner_key": last[0].key, "winner": last[0].name} | record.verdict
    if rerun or not about.items() <= stored.items():
        stored = about | {"seeds": len(pairs)}
        if answers_questions(last[0]):
            stored |= _against_default(best, last, pairs, rerun, scorer)
            stored |= _against_untrained(best, final_trial(plan.run, searched) or last[0], searched, scorer)
    closing = {"runner_up": _against_runner_up(last, scorer), "ensemble": dict(ensemble)}
    record.verdict = {key: value for key, value in (stored | closing).items() if value != {}}
    plan.run.save()


def _against_default(
    best: TrialRecord, last: Sequence[TrialRecord], pairs: Sequence[Pair], rerun: Trials, scorer: Scorer
) -> dict[str, Any]:
    """Each pair is the winning settings and the defaults at one seed. With none, the trials themselves are compared."""
    default = next(trial for trial in last if trial.number == 0)
    if not pairs and best.key != default.key and default.state == "complete":
        pairs = [(best, default)]
    figures = _compare(pairs, scorer, scorer.held_out, ("winner_f1", "default_f1")) if pairs else {}
    if doubt := _doubt(pairs, rerun):
        figures |= {"is_real": False, "doubt": doubt}
    return figures


def _against_untrained(best: TrialRecord, trained: TrialRecord, searched: Trials, scorer: Scorer) -> dict[str, Any]:
    """Where the download won, the figures are those of dev, which decided that, and the search gained nothing."""
    untrained = best_untrained(searched)
    if untrained is None or untrained.key == trained.key:
        return {}
    has_won = best.key == untrained.key
    figures = _compare(
        [(trained, untrained)], scorer, "dev" if has_won else scorer.held_out, ("trained_f1", "untrained_f1")
    )
    about = {"model": untrained.config["model"], "trial": untrained.name, "trained": trained.name, "has_won": has_won}
    return {"untrained": about | figures} | ({"is_real": False} if has_won else {})


def _against_runner_up(last: Sequence[TrialRecord], scorer: Scorer) -> dict[str, Any]:
    """How well dev tells the best two trials apart."""
    two = [trial for trial in last[:2] if trial.state == "complete" and scorer.has_model(trial)]
    if len(two) < 2 or not answers_questions(two[0]):
        return {}
    figures = _compare([(two[0], two[1])], scorer, "dev", ("best_f1", "runner_up_f1"))
    return {"best": two[0].name, "trial": two[1].name} | figures


def _doubt(pairs: Sequence[Pair], rerun: Trials) -> str | None:
    """What makes the comparison favour the winner."""
    if lost := [trial for each in rerun.values() for trial in each[::SIDES] if trial.state in ("diverged", "failed")]:
        return f"A rerun of the winner {lost[0].state}, and only the others are counted."
    return "--hours cut trial 0 short, so it is no fair rival." if pairs and pairs[0][1].is_cut_short else None


def _compare(pairs: Sequence[Pair], scorer: Scorer, split: str, names: tuple[str, str]) -> dict[str, Any]:
    """`names` are the keys of the two sides' F1."""
    scores = np.array([[scorer.scores(trial, split).f1_by_question for trial in pair] for pair in pairs])
    sides = {name: float(scores[:, side].mean()) for side, name in enumerate(names)}
    return {"split": split, **sides, **paired_gain(scores[:, 0] - scores[:, 1], scorer.split(split))}
