"""What a search file may hold: phases, their ranges, the origins of their inputs, and conditions on settings."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from trainables.core.settings import Settings, StageConfig, switch
from trainables.core.stage import find_stage

SCALES: tuple[str, ...] = ("smoke", "cpu", "gpu", "paper")
"""The sizes at which a search can run, of which `--scale` chooses one.

- `smoke` checks that a search works, with trials of seconds on at most 128 questions a split.
- `cpu` uses small models, so that a search takes about 10 minutes on 2 cores unless it plans for more hours. On its 320
  questions, `albert` shows only that it runs, so give it `--hours`.
- `gpu` is meant for about 30 minutes on one H100, but no search has run there at its full number of trials.
- `paper` has the sizes and settings of the papers, with 40,000 steps of pretraining where they give no length. `adapt`,
  `cloze` and `shrink` are in no paper.
"""
LAST_RUNG_SHARE = 0.75
"""The latest rung, as a share of a trial. Later, pruning would save less than the rung's evaluation costs."""
USUAL_RUNG_SHARE = 0.25
"""The first rung of `first_rung: auto` under the stopping rule."""
LAST_AUTO_SHARE, EARLIEST_AUTO_SHARE = 0.37, 0.03
"""The bounds on the first rung of `first_rung: auto` under promotion."""
LAST_FOLLOWING_SHARE = 0.5
"""No rung that follows that one lies later. A slow trial on its way there could use up the time to finish any."""
MOST_AUTO_TRIALS = 10_000
LOWER_IS_BETTER = frozenset({"train_loss", "dev_loss", "dev_mlm_loss", "probe_loss", "megabytes", "latency_ms"})
"""The metrics that are minimised unless `metric` ends in :max."""

Choice = bool | int | float | str | None
SamplerName = Literal["tpe", "random", "grid", "gp"]
FEWEST_RANDOM_TRIALS = 3
"""A sampler that learns from results draws at least this many trials without them."""

ORIGIN = re.compile(r"(run:(?P<run>[^/:]+)(/(?P<of_run>[\w-]+))?|(?P<phase>[\w-]+))(:best(?P<best>[1-9]\d{0,2}))?")

Conditions = Mapping[str, Mapping[str, Any]]
"""For each conditional setting, the values that it needs of others: a list, or a function that tests one."""


class Range(Settings):
    """The numbers from which a searched setting is drawn.

    A range is written as `{low: 1e-4, high: 1e-2, log: true}`, and gives whole numbers if the setting is whole.
    """

    low: int | float
    """The lowest value that may be drawn."""
    high: int | float
    """The highest value that may be drawn."""
    log: bool = False
    """Whether values are drawn on a logarithmic scale."""
    step: int | float | None = None
    """The distance between values. The steps must meet `high`, and do not go with `log`."""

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
        """Returns where a value lies in the range, from 0 at the low end to 1 at the high end."""
        low, high, at = (math.log(x) if self.log else x for x in (self.low, self.high, self.clamp(value)))
        return (at - low) / (high - low) if high > low else 0.5

    def at(self, place: float) -> float:
        """Returns the value at a place from 0 to 1, which is the inverse of `place_of`."""
        low, high = self.low, self.high
        return self.clamp(low * (high / low) ** place if self.log else low + (high - low) * place)

    def clamp(self, value: float) -> float:
        """Returns the nearest value that the range holds."""
        within = min(self.high, max(self.low, value))
        if self.step:  # With twelve digits, three steps of 0.1 are 0.3.
            within = float(f"{self.low + round((within - self.low) / self.step) * self.step:.12g}")
        return round(within) if isinstance(self.low, int) else float(within)

    def __str__(self) -> str:
        spacing = ", log" if self.log else f", step {self.step:g}" if self.step else ""
        return f"{self.low:g} to {self.high:g}{spacing}"


Dimension = Range | list[Choice]


def extremes(dimension: Dimension) -> list[Any]:
    """Returns the two ends of a range, or all the choices of a list."""
    return [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension


def count_values(dimension: Dimension) -> float:
    """Counts a dimension's values, which are infinite for a range of fractions without a step."""
    if not isinstance(dimension, Range):
        return len(dimension)
    if dimension.step or isinstance(dimension.low, int) or dimension.low == dimension.high:
        return round((dimension.high - dimension.low) / (dimension.step or 1)) + 1
    return math.inf


def values_of(dimension: Dimension) -> list[Any]:
    """Lists all values of a finite dimension."""
    if not isinstance(dimension, Range):
        return dimension
    return [dimension.clamp(dimension.low + n * (dimension.step or 1)) for n in range(int(count_values(dimension)))]


class Phase(Settings):
    """One step of a search: the trials of one stage over one space, which make one Optuna study."""

    stage: str
    """What each trial runs: the name of a built-in stage, or `package.module:Class`."""
    inputs: dict[str, str | list[str]] = {}
    """Where each of the stage's inputs comes from."""
    on_demand: bool = False
    """Whether to skip the phase unless a later one takes it as input."""
    trials: Annotated[int, Field(ge=1)] | Literal["auto"] = 8
    """The number of trials, trial 0 included. A phase with no `space` runs one.

    `auto` needs `--hours`, and starts as many as leave time to finish the best. `--trials auto` also resets a numeric
    `first_rung`, and with it `reduction`, to the default.
    """
    config: dict[str, Any] = {}
    """The settings of trial 0, which other trials share unless they are searched.

    Trial 0 is never pruned, so that the search's gain is known.
    """
    space: dict[str, Any] = {}
    """For each searched setting, a list of choices or a range.

    No point is tried twice, so a finite space can end the phase early.
    """
    conditions: dict[str, dict[str, list[Choice]]] = switch({}, former={})
    """The values of other settings at which a setting is searched.

    With `dropout: {layers: [4, 6]}`, only the trials with 4 or 6 layers draw a dropout, and the others keep the value
    in `config`. Where a setting names several others, all must hold.
    """
    sampler: SamplerName = switch("tpe", former="tpe")
    """What proposes the trials.

    Optuna's `tpe` and `gp` (a Gaussian process) draw at random until half of the trials, at least 3 and at most 20,
    have a result. They learn from paused and pruned trials too, and rank a trial that diverged or ran out of memory
    last. `random` never learns. `grid` takes the points of a finite space in random order, so a range of fractions
    needs a `step`.
    """
    metric: str | None = switch(None, former=None)
    """What ranks the trials. Null means `f1`, or `f1_area` for `pretrain`.

    Higher is better, except for the losses, `megabytes` and `latency_ms`. `NAME:min` or `NAME:max` sets the direction.
    The verdict still compares F1, and the stages of `shrink` take no other metric.
    """
    pruner: str = switch("promote", former="stop")
    """The pruning rule: `promote`, `race` or `stop`."""
    first_rung: Annotated[float, Field(gt=0, le=LAST_RUNG_SHARE)] | Literal["auto"] | None = switch(
        "auto", former=USUAL_RUNG_SHARE
    )
    """The share of `examples` at which trials are first compared. It lies after the warmup, and at 0.75 at most.

    `auto` chooses from 3% to 37% by the cost of scoring, or 25% under `stop`. Null turns pruning off.
    """
    reduction: int = Field(3, ge=2)
    """About one trial in this many passes a rung, and each rung is this many times later than the one before."""
    time_share: float = Field(1.0, gt=0)
    """The phase's share of `--hours`, relative to those of the other phases."""
    trials_per_gpu: int = Field(1, ge=1, le=16)
    """How many trials share a GPU. No gain from sharing has been measured."""
    cpus_per_trial: int | None = Field(None, ge=1)
    """The cores for each trial. With null, the trials that run at once share all cores.

    Without GPUs, up to half of the trials run at once. Each needs 1 GB of free memory, or at least 2.5 GB with a
    pretrained encoder. An encoder above base size needs 0.5 GB and four times its weights.
    """
    gpus_per_trial: int | None = Field(None, ge=0)
    """The GPUs reserved for each trial, which trains on one at most. Null takes one if there is any."""
    keep_models: int = Field(3, ge=1)
    """How many of the best trials keep their weights, which limits what `:bestN` can take later."""
    stall_minutes: Annotated[float, Field(gt=0)] | Literal["auto"] | None = "auto"
    """The minutes without a report after which a trial is ended as hung. Null never ends one.

    `auto` ends a trial that has computed nothing for 15 minutes or, once another has completed, is silent for 30
    minutes and 20 times the longest wait so far. A trial that stays silent past `--hours` may be ended in any case.
    """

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
        """The number of trials, or a high bound where that is `auto`."""
        return MOST_AUTO_TRIALS if self.trials == "auto" else self.trials

    @property
    def longest_warmup(self) -> float:
        """The longest warmup that any trial can have, as a share of its length."""
        return float(max([self.config.get("warmup", 0), *extremes(self.space.get("warmup") or [])]))

    def ranking(self, usual: str) -> tuple[str, bool]:
        """Returns the metric that ranks the trials, by default `usual`, and whether lower is better."""
        written = self.metric or usual
        name, _, direction = written.rpartition(":")
        return (name, direction == "min") if direction in ("min", "max") else (written, written in LOWER_IS_BETTER)

    def outermost_configs(self) -> list[dict[str, Any]]:
        """Returns trial 0's config, and that config with each choice or end of a range in turn."""
        changes = ({key: value} for key, dimension in self.space.items() for value in extremes(dimension))
        return [self.config, *(self.config | change for change in changes)]

    def rungs(self, examples: int, earliest: float | None = None) -> tuple[int, ...]:
        """Returns the numbers of examples at which trials of this length are compared.

        Where trials can pause, `earliest` is the share of a trial from which an automatic rung saves more than it
        costs.
        """
        rungs: list[int] = []
        if self.first_rung is not None:
            share = self._auto_share(earliest) if self.first_rung == "auto" else self.first_rung
            rung = max(1, round(share * examples))
            last = LAST_RUNG_SHARE
            while rung <= last * examples:
                rungs.append(rung)
                rung *= self.reduction
                if self.first_rung == "auto" and earliest is not None:
                    last = LAST_FOLLOWING_SHARE
        return tuple(rungs)

    def _auto_share(self, earliest: float | None) -> float:
        """Returns the share of a trial at which `first_rung: auto` puts the first rung."""
        share = USUAL_RUNG_SHARE if earliest is None else LAST_AUTO_SHARE
        if share <= self.longest_warmup:
            return self.longest_warmup + (1 - self.longest_warmup) / 10
        if earliest is None:
            return share
        while share / self.reduction > max(self.longest_warmup, EARLIEST_AUTO_SHARE):
            share /= self.reduction
        # Dear scoring delays the rung only as far as it must. A whole `reduction` later, far fewer trials would fit.
        return max(share, min(earliest, LAST_AUTO_SHARE))


class Search(Settings):
    """A search file at one scale. Once loaded, each `config` is whole and each `space` holds Dimensions."""

    description: str = ""
    """The line that `spantune list` shows."""
    max_questions: int | None = Field(None, ge=1)
    """Cuts each split to a fixed random choice of this many questions."""
    hours: float | None = Field(None, gt=0)
    """The default of `--hours`."""
    phases: dict[str, Phase] = Field(min_length=1)
    """The phases by name, in the order in which they run."""


@dataclass(frozen=True)
class Origin:
    """Where an input's models come from.

    - `PHASE` is the best trial of an earlier phase.
    - `run:NAME` is the winner of another run in the same home, and `run:NAME/PHASE` the best trial of one of its
      phases. A classifier's run gives its best classifier, even if the solver won.
    - `:best3` after either takes the best three, for an input that takes a list.

    A model from a run on other data first reads this run's dev split. It is refused if it trained on over 1% of the dev
    or test questions.
    """

    run: str | None
    phase: str | None
    """None stands for the other run's last phase."""
    best: int
    """How many of the best models are taken."""

    @classmethod
    def parse(cls, text: str) -> "Origin":
        """Reads an origin as a search file writes it, or raises ValueError."""
        if not (found := ORIGIN.fullmatch(text)):
            raise ValueError(f"'{text}' names no input. Write PHASE, run:NAME or run:NAME/PHASE, and :best3 for three")
        return cls(found["run"], found["phase"] or found["of_run"], int(found["best"] or 1))


def origins_of(phase: Phase, role: str) -> list[Origin]:
    """Returns the origins of one of the phase's inputs."""
    written = phase.inputs[role]
    return [Origin.parse(text) for text in ([written] if isinstance(written, str) else written)]


def origins(phase: Phase) -> Iterator[tuple[str, Origin]]:
    """Yields every origin of the phase's inputs, each with the input's name."""
    return ((role, origin) for role in phase.inputs for origin in origins_of(phase, role))


def ancestors(phases: Mapping[str, Phase], name: str) -> Iterator[Origin]:
    """Yields the origins of a phase's inputs, and of the inputs of each earlier phase that it builds on."""
    for _, origin in origins(phases[name]):
        yield origin
        if not origin.run:
            yield from ancestors(phases, str(origin.phase))


def check_kind(phase: Phase, role: str, parent_stage: str) -> None:
    """Raises ValueError unless the parent's stage makes what this input takes."""
    kind = find_stage(phase.stage).inputs[role].kind
    if kind not in find_stage(parent_stage).makes:
        raise ValueError(f"'{role}' takes a stage that makes '{kind}', and '{parent_stage}' does not. Name another")


def needed(phases: Mapping[str, Phase]) -> dict[str, Phase]:
    """Returns the phases to run, which leaves out the `on_demand` ones that no later phase takes as input."""
    wanted = {name for name, phase in phases.items() if not phase.on_demand} | {list(phases)[-1]}
    taken = {origin.phase for name in wanted for origin in ancestors(phases, name) if not origin.run}
    return {name: phase for name, phase in phases.items() if name in wanted or name in taken}


def conditions_of(config_type: type[StageConfig], written: Conditions) -> Conditions:
    """Returns a phase's conditions: the `used_when` of its config class and bases, merged with those of the file."""
    merged: dict[str, dict[str, Any]] = {}
    for declared in (*(vars(base).get("used_when", {}) for base in reversed(config_type.__mro__)), written):
        for key, needs in declared.items():
            merged[key] = merged.get(key, {}) | dict(needs)
    return merged


def is_used(key: str, config: Mapping[str, Any], conditions: Conditions, seen: frozenset[str] = frozenset()) -> bool:
    """Tells whether a setting has an effect in this config. It has none if a setting that it depends on has none."""
    for other, wanted in conditions.get(key, {}).items():
        if other not in config or other in seen:
            continue
        holds = wanted(config[other]) if callable(wanted) else config[other] in wanted
        if not holds or not is_used(other, config, conditions, seen | {key}):
            return False
    return True
