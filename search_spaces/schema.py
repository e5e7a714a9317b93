"""What a search file may hold."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from trainables.core.settings import Settings

SCALES = ("smoke", "cpu", "gpu", "paper")
LAST_RUNG_SHARE = 0.75
"""Later than this, pruning would save less than the rung's evaluation costs."""

Choice = bool | int | float | str | None


class Range(Settings):
    """Whole numbers if the setting is one."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _is_upright(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"the range is upside down: low {self.low} is above high {self.high}. Swap them")
        if self.log and self.low <= 0:
            raise ValueError(f"a log range must be above 0, and low is {self.low}. Raise it, or drop log")
        return self

    def place_of(self, value: float) -> float:
        """0 at the low end and 1 at the high one."""
        low, high, at = (math.log(x) if self.log else x for x in (self.low, self.high, self.clamp(value)))
        return (at - low) / (high - low) if high > low else 0.5

    def at(self, place: float) -> float:
        low, high = self.low, self.high
        return self.clamp(low * (high / low) ** place if self.log else low + (high - low) * place)

    def clamp(self, value: float) -> float:
        within = min(self.high, max(self.low, value))
        return round(within) if isinstance(self.low, int) else float(within)

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}{', log' if self.log else ''}"


Dimension = Range | list[Choice]


def dimension_from_stored(stored: dict[str, Any] | list[Choice]) -> Dimension:
    return Range.from_stored(stored) if isinstance(stored, dict) else stored


def extremes(dimension: Dimension) -> list[Any]:
    return [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension


class Phase(Settings):
    """One Optuna study over one stage."""

    stage: str
    inputs: dict[str, str | list[str]] = {}
    """For each of the stage's inputs, where its models come from: see `inputs.Origin`."""
    on_demand: bool = False
    trials: int = Field(8, ge=1)
    config: dict[str, Any] = {}
    space: dict[str, Any] = {}
    first_rung: Annotated[float, Field(gt=0, le=LAST_RUNG_SHARE)] | None = 0.25
    reduction: int = Field(3, ge=2)
    time_share: float = Field(1.0, gt=0)
    trials_per_gpu: int = Field(1, ge=1, le=16)
    cpus_per_trial: int | None = Field(None, ge=1)
    gpus_per_trial: int | None = Field(None, ge=0)
    keep_models: int = Field(3, ge=1)

    def outermost_configs(self) -> list[dict[str, Any]]:
        """Trial 0's, and that with each choice or end of a range in turn."""
        changes = ({key: value} for key, dimension in self.space.items() for value in extremes(dimension))
        return [self.config, *(self.config | change for change in changes)]

    def rungs(self, examples: int) -> tuple[int, ...]:
        rungs: list[int] = []
        if self.first_rung is not None:
            rung = max(1, round(self.first_rung * examples))
            while rung <= LAST_RUNG_SHARE * examples:
                rungs.append(rung)
                rung *= self.reduction
        return tuple(rungs)


class Search(Settings):
    """A search file at one scale. Once loaded, each `config` is whole and each `space` holds Dimensions."""

    description: str = ""
    max_questions: int | None = Field(None, ge=1)
    phases: dict[str, Phase] = Field(min_length=1)
