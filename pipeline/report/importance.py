"""How much of the leaderboard's order each parameter explains, and how much luck alone would.

Optuna's evaluators leave out pruned trials, which are most of a search, and their shares add up to 1 even on noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.formatting import counted
from pipeline.report.curves import ONE_TRIAL
from pipeline.report.panels import Panel
from pipeline.report.parameters import is_number, varied_parameters
from pipeline.report.results import PhaseResults
from pipeline.store.trials import TrialRecord

FEWEST_TRIALS = 4
ENOUGH_TRIALS, ENOUGH_TRIALS_A_PARAMETER = 20, 5
MOST_GROUPS = 8
SHUFFLES = 2000
FALSE_ALARMS = 0.05
"""The chance that any of a phase's parameters passes its mark when none matters."""


class Effect(NamedTuple):
    name: str
    share: float
    by_luck: float

    @property
    def is_clear(self) -> bool:
        return self.share > self.by_luck + 1e-9


@dataclass(frozen=True)
class Effects:
    macro: ClassVar[str] = "effects"

    effects: Sequence[Effect]
    caution: str


def importance(phase: PhaseResults) -> Panel:
    title = "Parameter importance"
    # A failed trial is a bug or a lost worker, which says nothing of its settings.
    trials = [trial for trial in phase.trials if trial.is_paused or trial.state not in ("running", "failed")]
    if len(trials) < FEWEST_TRIALS:
        reason = f"It takes {FEWEST_TRIALS} trials with a result, and this phase has {len(trials)}."
        return Panel(title, None, ONE_TRIAL if len(phase.trials) == 1 else reason)
    if not _places(trials).any():
        return Panel(title, None, "All trials scored the same.")
    users = {name: [trial for trial in trials if name in trial.params] for name in varied_parameters(trials)}
    users = {name: each for name, each in users.items() if len(each) >= FEWEST_TRIALS and _places(each).any()}
    if not users:
        return Panel(title, None, "No parameter varies in this phase.")
    effects = [_effect(name, each, FALSE_ALARMS / len(users)) for name, each in users.items()]
    effects.sort(key=lambda effect: -effect.share)
    note = (
        f"How much of the leaderboard's order each parameter explains by itself, over {len(trials):,} trials. "
        "A search narrows all parameters at once, so one can borrow importance from another."
    )
    if partial := [f"{name} ({len(each):,})" for name, each in users.items() if len(each) < len(trials)]:
        note += f" Judged only on the trials in which they have an effect: {', '.join(partial)}."
    return Panel(title, Effects(effects, _caution(effects, len(trials))), note)


def _effect(name: str, trials: Sequence[TrialRecord], false_alarms: float) -> Effect:
    places, groups = _places(trials), _groups([trial.params[name] for trial in trials])
    shuffled = np.random.default_rng(0).permuted(np.tile(places, (SHUFFLES, 1)), axis=1)
    by_luck = np.quantile(_explained(shuffled, groups), 1 - false_alarms, method="higher")
    return Effect(name, float(_explained(places, groups)), float(by_luck))


def _caution(effects: Sequence[Effect], trials: int) -> str:
    enough = max(ENOUGH_TRIALS, ENOUGH_TRIALS_A_PARAMETER * len(effects))
    if trials < enough:
        return f"This means little: {trials} trials for {counted(len(effects), 'parameter')}. Run {enough} or more."
    return "" if any(effect.is_clear for effect in effects) else "No parameter explains more than luck would."


def _places(trials: Sequence[TrialRecord]) -> NDArray[np.float64]:
    """Ranks around 0, shared by equals. Scores would not do: a pruned trial's is from earlier in its training."""

    def merit(trial: TrialRecord) -> tuple[float, ...]:
        if trial.score is not None:
            return 2, 0, trial.score
        return (0, 0, 0) if trial.state == "diverged" else (1, trial.examples, trial.rung_score or 0)

    _, which, equals = np.unique([merit(t) for t in trials], axis=0, return_inverse=True, return_counts=True)
    ranks = (equals.cumsum() - equals / 2)[which.ravel()]
    return ranks - len(trials) / 2


def _groups(values: Sequence[Any]) -> NDArray[np.float64]:
    """[trials, groups], 1 where a trial belongs. Numbers are cut into runs of equal size, unless they are few."""
    numbers = [value for value in values if is_number(value)]
    count = min(MOST_GROUPS, max(2, int((len(numbers) / 2) ** 0.5)))
    edges = np.quantile(numbers, np.arange(1, count) / count) if len(set(numbers)) > count + 1 else None
    labels = [
        f"run {np.searchsorted(edges, value)}" if edges is not None and is_number(value) else repr(value)
        for value in values
    ]
    distinct, which = np.unique(labels, return_inverse=True)
    return np.eye(len(distinct))[which]


def _explained(places: NDArray[np.float64], groups: NDArray[np.float64]) -> NDArray[np.float64]:
    """The variance between the groups as a share of all, which is Kruskal and Wallis's effect size."""
    return ((places @ groups) ** 2 / groups.sum(axis=0)).sum(axis=-1) / (places**2).sum(axis=-1)
