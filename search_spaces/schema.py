"""What a search file may hold."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from trainables.core.settings import Settings, switch

SCALES = ("smoke", "cpu", "gpu", "paper")
LAST_RUNG_SHARE = 0.75
"""Later than this, pruning would save less than the rung's evaluation costs."""
USUAL_RUNG_SHARE = 0.25
"""The first rung of `first_rung: auto` under the stopping rule."""
LAST_AUTO_SHARE, EARLIEST_AUTO_SHARE = 0.37, 0.03
MOST_AUTO_TRIALS = 10_000
LOWER_IS_BETTER = frozenset({"train_loss", "dev_loss", "dev_mlm_loss", "probe_loss", "megabytes", "latency_ms"})
"""These are minimised unless `metric` ends in :max."""

Choice = bool | int | float | str | None
SamplerName = Literal["tpe", "random", "grid", "gp"]
FEWEST_RANDOM_TRIALS = 3
"""A sampler that learns from results draws at least this many trials without them."""


class Range(Settings):
    """Whole numbers if the setting is one."""

    low: int | float
    high: int | float
    log: bool = False
    step: int | float | None = None

    @model_validator(mode="after")
    def _is_upright(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"the range is upside down: low {self.low} is above high {self.high}. Swap them")
        if self.log and self.low <= 0:
            raise ValueError(f"a log range must be above 0, and low is {self.low}. Raise it, or drop log")
        if self.step is not None:
            if self.log:
                raise ValueError("a range takes log or step, not both. For powers of two, list the values")
            if self.step <= 0:
                raise ValueError(f"step must be above 0, and is {self.step}. Raise it")
            if not math.isclose(steps := (self.high - self.low) / self.step, round(steps), abs_tol=1e-9):
                raise ValueError(f"steps of {self.step} from {self.low} miss high {self.high}. Change one of them")
        return self

    def place_of(self, value: float) -> float:
        """0 at the low end and 1 at the high one."""
        low, high, at = (math.log(x) if self.log else x for x in (self.low, self.high, self.clamp(value)))
        return (at - low) / (high - low) if high > low else 0.5

    def at(self, place: float) -> float:
        low, high = self.low, self.high
        return self.clamp(low * (high / low) ** place if self.log else low + (high - low) * place)

    def clamp(self, value: float) -> float:
        """The nearest value that the range holds."""
        within = min(self.high, max(self.low, value))
        if self.step:  # twelve digits, so that three steps of 0.1 are 0.3
            within = float(f"{self.low + round((within - self.low) / self.step) * self.step:.12g}")
        return round(within) if isinstance(self.low, int) else float(within)

    def __str__(self) -> str:
        spacing = ", log" if self.log else f", step {self.step:g}" if self.step else ""
        return f"{self.low:g} to {self.high:g}{spacing}"


Dimension = Range | list[Choice]


def dimension_from_stored(stored: dict[str, Any] | list[Choice]) -> Dimension:
    return Range.from_stored(stored) if isinstance(stored, dict) else stored


def extremes(dimension: Dimension) -> list[Any]:
    return [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension


def count_values(dimension: Dimension) -> float:
    """Infinite for a range of fractions without a step."""
    if not isinstance(dimension, Range):
        return len(dimension)
    if dimension.step or isinstance(dimension.low, int) or dimension.low == dimension.high:
        return round((dimension.high - dimension.low) / (dimension.step or 1)) + 1
    return math.inf


def values_of(dimension: Dimension) -> list[Any]:
    """All values of a finite dimension."""
    if not isinstance(dimension, Range):
        return dimension
    return [dimension.clamp(dimension.low + n * (dimension.step or 1)) for n in range(int(count_values(dimension)))]


class Phase(Settings):
    """One Optuna study over one stage."""

    stage: str
    inputs: dict[str, str | list[str]] = {}
    """For each of the stage's inputs, where its models come from: see `inputs.Origin`."""
    on_demand: bool = False
    trials: Annotated[int, Field(ge=1)] | Literal["auto"] = 8
    config: dict[str, Any] = {}
    space: dict[str, Any] = {}
    conditions: dict[str, dict[str, list[Choice]]] = switch({}, former={})
    """For a searched setting, the values of others at which it has an effect."""
    sampler: SamplerName = switch("tpe", former="tpe")
    metric: str | None = switch(None, former=None)
    """What ranks the trials in place of the stage's own choice: NAME, NAME:max or NAME:min."""
    pruner: Literal["promote", "stop"] = switch("promote", former="stop")
    first_rung: Annotated[float, Field(gt=0, le=LAST_RUNG_SHARE)] | Literal["auto"] | None = switch(
        "auto", former=USUAL_RUNG_SHARE
    )
    reduction: int = Field(3, ge=2)
    time_share: float = Field(1.0, gt=0)
    trials_per_gpu: int = Field(1, ge=1, le=16)
    cpus_per_trial: int | None = Field(None, ge=1)
    gpus_per_trial: int | None = Field(None, ge=0)
    keep_models: int = Field(3, ge=1)
    stall_minutes: Annotated[float, Field(gt=0)] | Literal["auto"] | None = "auto"
    """How long a trial may go without a report."""

    @field_validator("conditions", mode="before")
    @classmethod
    def _one_value_is_a_list(cls, written: Any) -> Any:
        if not isinstance(written, dict) or not all(isinstance(needs, dict) for needs in written.values()):
            raise ValueError("write conditions as `SETTING: {OTHER: [VALUE, ...]}` lines")
        return {
            key: {other: values if isinstance(values, list) else [values] for other, values in needs.items()}
            for key, needs in written.items()
        }

    @property
    def most_trials(self) -> int:
        return MOST_AUTO_TRIALS if self.trials == "auto" else self.trials

    @property
    def longest_warmup(self) -> float:
        return float(max([self.config.get("warmup", 0), *extremes(self.space.get("warmup") or [])]))

    def ranking(self, usual: str) -> tuple[str, bool]:
        """The metric that ranks the trials, and whether lower is better."""
        written = self.metric or usual
        name, _, direction = written.rpartition(":")
        return (name, direction == "min") if direction in ("min", "max") else (written, written in LOWER_IS_BETTER)

    def outermost_configs(self) -> list[dict[str, Any]]:
        """Trial 0's, and that with each choice or end of a range in turn."""
        changes = ({key: value} for key, dimension in self.space.items() for value in extremes(dimension))
        return [self.config, *(self.config | change for change in changes)]

    def rungs(self, examples: int, earliest: float | None = None) -> tuple[int, ...]:
        """Where trials can pause, `earliest` is the share of a trial from which an automatic rung pays."""
        rungs: list[int] = []
        if self.first_rung is not None:
            share = self._auto_share(earliest) if self.first_rung == "auto" else self.first_rung
            rung = max(1, round(share * examples))
            while rung <= LAST_RUNG_SHARE * examples:
                rungs.append(rung)
                rung *= self.reduction
        return tuple(rungs)

    def _auto_share(self, earliest: float | None) -> float:
        share = USUAL_RUNG_SHARE if earliest is None else LAST_AUTO_SHARE
        if share <= self.longest_warmup:
            return self.longest_warmup + (1 - self.longest_warmup) / 10
        while earliest is not None and share / self.reduction > max(earliest, self.longest_warmup, EARLIEST_AUTO_SHARE):
            share /= self.reduction
        return share


class Search(Settings):
    """A search file at one scale. Once loaded, each `config` is whole and each `space` holds Dimensions."""

    description: str = ""
    max_questions: int | None = Field(None, ge=1)
    hours: float | None = Field(None, gt=0)
    """The default of `--hours`."""
    phases: dict[str, Phase] = Field(min_length=1)
