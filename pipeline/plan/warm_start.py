"""The best trials of an earlier run, as the first proposals of a new one."""

from collections.abc import Mapping
from typing import Any

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from search_spaces.schema import Dimension, Phase, Range, Search
from trainables.core.errors import InputError

MOST_POINTS = 3
Point = dict[str, Any]


def warm_points(earlier: Run, search: Search, scale: str) -> dict[str, list[Point]]:
    """Returns the points that each phase tries first, which are an earlier run's best.

    They come from that run's phase of the same stage, and of the same name if there are several. A new run stores
    the points, so resuming it needs neither the flag nor the earlier run.
    """
    from pipeline.store.study import read_phases  # This imports Optuna, which other input errors need not wait for.

    results, defined, points = read_phases(earlier), earlier.record.definition.phases, {}
    for name, phase in search.phases.items():
        alike = [other for other in results if defined[other].stage == phase.stage]
        if not alike:
            continue
        source = name if name in alike else alike[-1]
        # At another scale the ranges sit around other defaults, so what carries over is the place in the range.
        ranges = {} if earlier.record.definition.scale == scale else defined[source].space
        best = [trial for trial in results[source] if trial.state == "complete"][:MOST_POINTS]
        if carried := [point for trial in best if (point := _carried(trial, ranges, phase))]:
            points[name] = carried
    if not points:
        raise InputError(
            f"--warm-start {earlier.name}: it has no complete trial with a setting that this search varies. "
            "Name a run of the same stages."
        )
    return points


def _carried(trial: TrialRecord, ranges: Mapping[str, Dimension], phase: Phase) -> Point:
    """Moves a trial's settings into the phase's space. A key that is left out keeps its default."""
    point: Point = {}
    for key, dimension in phase.space.items():
        if key not in trial.config:
            continue
        value = trial.config[key]
        if isinstance(dimension, Range) and isinstance(before := ranges.get(key), Range) and value is not None:
            value = dimension.at(before.place_of(value))
        point |= _nearest(key, value, dimension)
    return point


def _nearest(key: str, value: Any, dimension: Dimension) -> Point:
    """Returns the key with the nearest value that the dimension holds, or nothing if no value is comparable."""
    is_number = type(value) in (int, float)
    if isinstance(dimension, Range):
        return {key: dimension.clamp(value)} if is_number else {}
    if value in dimension:
        return {key: value}
    numbers = [choice for choice in dimension if is_number and type(choice) in (int, float)]
    return {key: min(numbers, key=lambda choice: abs(choice - value))} if numbers else {}
