"""Compares the winner with what the run began with and with trial 0, question by question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.engine.reruns import SIDES, whole_pairs
from pipeline.engine.scorer import Scorer, answers_questions
from pipeline.notices import warn
from pipeline.plan.planning import Plan
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials, ranked, winners_key
from pipeline.store.winner import beats_on_dev, best_input, best_untrained, final_trial, input_name, is_start
from trainables.scoring.intervals import paired_gain

Pair = tuple[TrialRecord, TrialRecord]
Figures = dict[str, Any]


def give_verdict(
    plan: Plan, best: TrialRecord, searched: Trials, rerun: Trials, scorer: Scorer, ensemble: Mapping[str, Any]
) -> None:
    """Stores it in the run's record. Without new reruns, one that is confirmed or on the same trials stays.

    `ensemble` says how that candidate fared, if it was tried.
    """
    record, last = plan.run.record, ranked(list(searched.values())[-1])
    pairs = whole_pairs(rerun) if rerun else []
    if rerun and len(pairs) < plan.confirm:
        warn(f"only {len(pairs)} of the {plan.confirm} seeds ran in full. A higher --confirm adds new ones.")
    about: Figures = {"winners": winners_key(searched), "winner_key": best.key, "winner": best.name}
    stored: Figures = {"winner_key": last[0].key, "winner": last[0].name} | record.verdict
    has_same_trials = stored.get("seeds") or stored.get("trials") == len(last)
    if rerun or not (about.items() <= stored.items() and has_same_trials):
        stored = about | {"seeds": len(pairs), "trials": len(last)}
        if answers_questions(last[0]):
            judge = _Judge(plan.run, best, searched, scorer, ensemble)
            stored |= judge.against_default(pairs, rerun) | judge.against_starts()
            stored = ({"is_real": stored["input"]["is_real"]} if "input" in stored else {}) | stored
    closing = {"runner_up": _against_runner_up(last, scorer), "ensemble": dict(ensemble)}
    record.verdict = {key: value for key, value in (stored | closing).items() if value != {}}
    plan.run.save()


@dataclass(frozen=True)
class _Judge:
    """Makes the comparisons of one finished run."""

    run: Run
    best: TrialRecord
    searched: Trials
    scorer: Scorer
    ensemble: Mapping[str, Any]

    def against_default(self, reruns: Sequence[Pair], rerun: Trials) -> Figures:
        """Each rerun is the winning settings and the defaults at one seed. With none, the trials are compared."""
        last, start = self._last, best_input(self.run, self.searched)
        default = next(trial for trial in last if trial.number == 0)
        # A gain over a trial 0 that lost to its own input says nothing of the search.
        if start and default.state == "complete" and not beats_on_dev(default, start, default):
            return {}
        names, pairs, figures = ("winner_f1", "default_f1"), list(reruns), Figures()
        if reruns:
            figures = self._compare(reruns, names, sum(len(trials) - 1 for trials in self.searched.values()))
        elif default.state == "complete" and self.best.key != default.key:
            pairs = [(self.best, default)]
            figures = self._compare(pairs, names, self._candidates - 1) | self._causes(default)
        if doubt := _doubt(pairs, rerun):
            figures |= {"is_real": False, "doubt": doubt}
        return figures

    def against_starts(self) -> Figures:
        """Against the best untrained reader and the best input. Where one of them won, the search gained nothing."""
        trained, figures = final_trial(self.run, self.searched) or self._last[0], Figures()
        starts = {"untrained": best_untrained(self.searched), "input": best_input(self.run, self.searched)}
        for kind, start in starts.items():
            if start and start.key != trained.key:
                # Dev decided that the start won, so its figures are the ones to show.
                has_won, split = self.best.key == start.key, "dev" if is_start(self.run, self.best) else None
                model = start.config["model"] if kind == "untrained" else input_name(start)
                about = {"model": model, "trial": start.name, "trained": trained.name, "has_won": has_won}
                names = ("trained_f1", f"{kind}_f1")
                figures[kind] = about | self._compare([(trained, start)], names, self._candidates, split)
        return figures | ({"is_real": False} if figures and is_start(self.run, self.best) else {})

    def _causes(self, default: TrialRecord) -> Figures:
        """For a refit or an ensemble that won, what the settings gained, and what it added to the best trial."""
        trial, final = self._last[0], final_trial(self.run, self.searched)
        if final is None or final.key != self.best.key:
            return {}
        kind = self.run.record.final["kind"]
        if self.scorer.held_out == "test":
            added = self._compare([(final, trial)], ("winner_f1", "best_f1"), 1)
        elif kind == "refit":  # its dev figures are those of its trial
            return {}
        else:
            added = self._compare([(final, trial)], ("winner_f1", "best_f1"), self._candidates - len(self._last))
        settings = Figures()
        if trial.key != default.key:
            settings = self._compare([(trial, default)], ("best_f1", "default_f1"), len(self._last) - 1)
        return {"settings": settings, "added": {"kind": kind} | added}

    @property
    def _last(self) -> list[TrialRecord]:
        return ranked(list(self.searched.values())[-1])

    @property
    def _candidates(self) -> int:
        """How many models dev chose the winner from: the last phase's trials, and the sizes of ensemble."""
        return len(self._last) + (self.ensemble["sizes"] if self.ensemble else 0)

    def _compare(self, pairs: Sequence[Pair], names: tuple[str, str], tried: int, split: str | None = None) -> Figures:
        """On the held-out split. The number of models `tried` counts only on dev, as test chose none of them."""
        split = split or self.scorer.held_out
        return _compare(pairs, self.scorer, split, names, tried if split == "dev" else 1)


def _against_runner_up(last: Sequence[TrialRecord], scorer: Scorer) -> Figures:
    """How well dev tells the best two trials apart."""
    two = [trial for trial in last[:2] if trial.state == "complete" and scorer.has_model(trial)]
    if len(two) < 2 or not answers_questions(two[0]):
        return {}
    figures = _compare([(two[0], two[1])], scorer, "dev", ("best_f1", "runner_up_f1"), len(last))
    return {"best": two[0].name, "trial": two[1].name} | figures


def _doubt(pairs: Sequence[Pair], rerun: Trials) -> str | None:
    """What makes the comparison favour the winner."""
    if lost := [trial for each in rerun.values() for trial in each[::SIDES] if trial.state in ("diverged", "failed")]:
        return f"A rerun of the winner {lost[0].state}, and only the others are counted."
    return "--hours cut trial 0 short, so it is no fair rival." if pairs and pairs[0][1].is_cut_short else None


def _compare(pairs: Sequence[Pair], scorer: Scorer, split: str, names: tuple[str, str], candidates: int) -> Figures:
    """`names` are the keys of the two sides' F1."""
    scores = np.array([[scorer.scores(trial, split).f1_by_question for trial in pair] for pair in pairs])
    sides = {name: float(scores[:, side].mean()) for side, name in enumerate(names)}
    return {"split": split, **sides, **paired_gain(scores[:, 0] - scores[:, 1], scorer.split(split), candidates)}
