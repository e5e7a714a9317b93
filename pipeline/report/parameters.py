"""Parallel coordinates: an axis for each parameter, and a line for each trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from pipeline.formatting import setting, settings
from pipeline.report.charts import Key
from pipeline.report.curves import ONE_TRIAL
from pipeline.report.panels import Panel, evenly_chosen
from pipeline.report.results import PhaseResults
from pipeline.store.trials import TrialRecord
from search_spaces.schema import Dimension, Range

MOST_TICKS = 9
ROOM_FOR_A_WORD = 0.14
"""Of a range's axis, for each value that is no number, such as a default of None."""
UNUSED = "no effect"


class Axis(NamedTuple):
    """Heights go from 0 at the bottom to 1 at the top."""

    name: str
    ticks: Sequence[tuple[float, str]]
    heights: Sequence[float]


class Line(NamedTuple):
    heights: Sequence[float]
    role: str
    strength: float
    description: str


@dataclass(frozen=True)
class Coordinates:
    macro: ClassVar[str] = "coordinates"

    axes: Sequence[Axis]
    lines: Sequence[Line]
    legend: Sequence[Key]


def is_number(value: object) -> bool:
    return type(value) in (int, float)


def varied_parameters(trials: Sequence[TrialRecord]) -> list[str]:
    """Those with more than one value among the trials in which they have an effect."""
    names = trials[0].phase.searched
    return [name for name in names if len({repr(trial.params[name]) for trial in trials if name in trial.params}) > 1]


def parallel_coordinates(phase: PhaseResults) -> Panel:
    title = "Parallel coordinates"
    names = varied_parameters(phase.trials)
    if not names:
        return Panel(title, None, ONE_TRIAL if len(phase.trials) == 1 else "No parameter varies in this phase.")
    trials, thinned = phase.drawn(phase.trials)
    place, space = {trial.number: place for place, trial in enumerate(phase.trials, start=1)}, phase.space
    axes = [
        # An ensemble's `weights_2` is searched as `weights`.
        _axis(
            name, [t.params.get(name, UNUSED) for t in trials], space.get(name, space.get(name.rpartition("_")[0], []))
        )
        for name in names
    ]
    last = len(phase.trials)
    ticks = [((last - each) / (last - 1), f"{each:,}") for each in evenly_chosen(range(1, last + 1), 6)]
    axes.append(Axis("place", ticks, [(last - place[trial.number]) / (last - 1) for trial in trials]))
    lines = [
        Line(heights, phase.role(trial), _strength(heights[-1], len(trials)), f"{trial.name}: {settings(trial.params)}")
        for trial, *heights in zip(trials, *(axis.heights for axis in axes), strict=True)
    ]
    note = f"Each line is a trial, and ends at its place on the leaderboard. Point at one for its settings.{thinned}"
    if constant := {name: value for trial in trials for name, value in trial.params.items() if name not in names}:
        note += f" The same in every trial: {settings(constant)}."
    return Panel(title, Coordinates(axes, lines, phase.legend(trials)), note, is_wide=True)


def _strength(height: float, lines: int) -> float:
    """In a crowd, only the better trials stay strong."""
    faintest = min(0.8, max(0.12, 8 / lines))
    return faintest + (0.9 - faintest) * height**4


def _axis(name: str, values: Sequence[Any], dimension: Dimension) -> Axis:
    numbers = [value for value in values if is_number(value)]
    if not isinstance(dimension, Range) or not numbers:
        choices = {repr(each): each for each in (*(dimension if isinstance(dimension, list) else ()), *values)}
        order = sorted(choices, key=lambda key: (1, choices[key]) if is_number(choices[key]) else (0, 0))
        height = {key: (step + 0.5) / len(order) for step, key in enumerate(order)}
        ticks = [(height[key], setting(choices[key])) for key in evenly_chosen(order, MOST_TICKS)]
        return Axis(name, ticks, [height[repr(value)] for value in values])

    low, high = min(dimension.low, *numbers), max(dimension.high, *numbers)  # a default may lie outside
    is_whole = all(type(each) is int for each in (dimension.low, *numbers))
    low, high = (low, high) if is_whole else (float(low), float(high))
    scale = Range(low=low, high=high, log=dimension.log and low > 0)
    words = list(dict.fromkeys(value for value in values if not is_number(value)))
    floor = ROOM_FOR_A_WORD * len(words)

    def height_of(value: Any) -> float:
        return floor + (1 - floor) * scale.place_of(value) if is_number(value) else ROOM_FOR_A_WORD * words.index(value)

    marked = dict.fromkeys([low, scale.clamp(float(f"{scale.at(0.5):.2g}")), high])
    ticks = [(height_of(value), setting(value)) for value in (*marked, *words)]
    return Axis(f"{name} (log)" if scale.log else name, ticks, list(map(height_of, values)))
