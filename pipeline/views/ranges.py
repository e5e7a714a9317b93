"""Advice to widen the range of a setting, where a phase's trials give reason for it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.formatting import setting
from pipeline.store.trials import TrialRecord, best_complete
from search_spaces.schema import Dimension, Range, count_values
from trainables.core.stage import find_stage

EDGE_SHARE = 0.05
FEWEST_VALUES = 3
"""A dimension needs this many values to have an edge, as of two values both are at an end."""
FEWEST_TRIALS = 8
"""With fewer, the other settings that vary too can order the trials along this one."""
SIGNIFICANCE = 0.05


def edge_warnings(trials: Sequence[TrialRecord], space: Mapping[str, Dimension]) -> Iterator[str]:
    """Yields a warning for each winning value at an end of its range, if trials did better towards that end.

    A winner lands near an end by luck one time in ten, so its place alone says little.
    """
    best = best_complete(trials)
    # The few trials that finish a race say nothing of where the best values lie, nor do those of different speeds.
    if best is None or best.phase.fills_time or best.phase.trades_for_speed:
        return
    stage = find_stage(best.phase.stage)
    for key, dimension in space.items():
        value, bounds = best.params.get(key), _as_range(dimension)
        if bounds is None or value is None or not is_number(value):
            continue
        place = bounds.place_of(value)
        if (isinstance(dimension, Range) and min(place, 1 - place) <= EDGE_SHARE) or value in (bounds.low, bounds.high):
            end, beyond = ("low", bounds.low - 1e-9) if place < 0.5 else ("high", bounds.high + 1e-9)
            tried = [trial for trial in with_results(trials) if is_number(trial.params.get(key))]
            if _allows(stage.config_type.model_fields[key].metadata, beyond) and _improve_towards(end, key, tried):
                yield (
                    f"{best.name}'s {key}, {setting(value)}, is at the {end} end of its range ({bounds}), and "
                    f"{len(tried):,} trials show a trend towards that end. A wider range may hold better values."
                )


def is_number(value: object) -> bool:
    """Tells whether a setting's value is an int or a float. A bool is neither."""
    return type(value) in (int, float)


def with_results(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Returns the trials that say something of their settings. A failed one is a bug or a lost worker."""
    return [trial for trial in trials if trial.is_paused or trial.state not in ("running", "failed")]


def centred_ranks(trials: Sequence[TrialRecord]) -> NDArray[np.float64]:
    """Returns the trials' ranks, centred on 0 and higher for the better ones, with ties sharing a rank.

    Scores cannot be compared, because a pruned trial's is from earlier in its training.
    """

    def merit(trial: TrialRecord) -> tuple[float, ...]:
        if trial.score is not None:
            return 2, 0, trial.score
        return (0, 0, 0) if trial.state == "diverged" else (1, trial.examples, trial.rung_score or 0)

    _, which, equals = np.unique([merit(t) for t in trials], axis=0, return_inverse=True, return_counts=True)
    ranks = (equals.cumsum() - equals / 2)[which.ravel()]
    return ranks - len(trials) / 2


def _improve_towards(end: str, key: str, trials: Sequence[TrialRecord]) -> bool:
    """Says whether Kendall's one-sided test finds that trials rank higher the nearer their value is to this end."""
    if len(trials) < FEWEST_TRIALS:
        return False
    from scipy.stats import kendalltau  # It is slow to import.

    values, direction = [trial.params[key] for trial in trials], "greater" if end == "high" else "less"
    return bool(kendalltau(values, centred_ranks(trials), alternative=direction).pvalue <= SIGNIFICANCE)


def _as_range(dimension: Dimension) -> Range | None:
    if isinstance(dimension, Range):
        return dimension if count_values(dimension) >= FEWEST_VALUES else None
    numbers: list[Any] = [choice for choice in dimension if is_number(choice)]
    return Range(low=min(numbers), high=max(numbers)) if len(numbers) >= FEWEST_VALUES else None


def _allows(constraints: list[Any], value: float) -> bool:
    return all(getattr(each, "ge", value) <= value <= getattr(each, "le", value) for each in constraints)
