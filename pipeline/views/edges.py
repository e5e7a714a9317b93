"""Winning values at the end of their range, beyond which better ones may lie."""

from collections.abc import Iterator, Mapping
from typing import Any

from pipeline.formatting import setting
from pipeline.store.trials import TrialRecord
from search_spaces.schema import Dimension, Range, count_values
from trainables.core.registry import find_stage

EDGE_SHARE = 0.05
FEWEST_VALUES = 3
"""Of two values, both are at an end."""


def edge_warnings(best: TrialRecord, space: Mapping[str, Dimension]) -> Iterator[str]:
    stage = find_stage(best.phase.stage)
    for key, dimension in space.items():
        value, bounds = best.params.get(key), _as_range(dimension)
        if bounds is None or value is None or type(value) not in (int, float):
            continue
        place = bounds.place_of(value)
        if (isinstance(dimension, Range) and min(place, 1 - place) <= EDGE_SHARE) or value in (bounds.low, bounds.high):
            end, beyond = ("low", bounds.low - 1e-9) if place < 0.5 else ("high", bounds.high + 1e-9)
            if _allows(stage.config_type.model_fields[key].metadata, beyond):
                yield (
                    f"{best.name}'s {key}, {setting(value)}, is at the {end} end of its range "
                    f"({bounds}). A wider one may hold better values."
                )


def _as_range(dimension: Dimension) -> Range | None:
    if isinstance(dimension, Range):
        return dimension if count_values(dimension) >= FEWEST_VALUES else None
    numbers: list[Any] = [choice for choice in dimension if type(choice) in (int, float)]
    return Range(low=min(numbers), high=max(numbers)) if len(numbers) >= FEWEST_VALUES else None


def _allows(constraints: list[Any], value: float) -> bool:
    return all(getattr(each, "ge", value) <= value <= getattr(each, "le", value) for each in constraints)
