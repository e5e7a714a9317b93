"""The verdict as it is stored: how the winner compares with trial 0, with what the run began with, and with its rivals.

The names of the fields are the keys of `Run.verdict` in the Python API, and of the figures in MLflow.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer, model_validator

FinalistKind = Literal["average", "refit", "soup", "ensemble"]
"""What can be made from the last phase's best trials, to take their place."""

WIDE_INTERVAL = 4.0
"""In F1 points. Settings seldom differ by half of this, so a wider interval that holds zero decides little."""


class Difference(BaseModel):
    """The difference in F1 between two models on the same questions, with its 95% interval."""

    model_config = ConfigDict(defer_build=True)

    gain: float
    low: float
    high: float
    over: str
    """What the interval was taken over, as in "16 articles"."""
    candidates: int | None = None
    """How many models the first was chosen from on these questions. None if the interval ignores that."""
    is_real: bool

    @property
    def width(self) -> float:
        """The width of the interval."""
        return self.high - self.low

    @property
    def is_inconclusive(self) -> bool:
        """Whether the split was too small to show a modest gain."""
        return self.low <= 0 <= self.high and self.width > WIDE_INTERVAL


class Gain(Difference):
    """A difference on one split of a run's data."""

    split: str


class SettingsGain(Gain):
    """The best trial against trial 0, where an average, a refit, a soup or an ensemble won."""

    best_f1: float
    default_f1: float


class FinalistGain(Gain):
    """An average, a refit, a soup or an ensemble that won, against the best trial."""

    kind: FinalistKind
    winner_f1: float
    best_f1: float


class DefaultGain(Gain):
    """The winner against trial 0, or the reruns of the winning settings against those of the defaults."""

    winner_f1: float
    default_f1: float
    settings: SettingsGain | None = None
    added: FinalistGain | None = None

    @property
    def causes(self) -> list[str]:
        """What a real gain is credited to. Where neither part is real alone, or each is, it takes both."""
        settings, added = self.settings, self.added
        if added is None or (settings and settings.is_real and not added.is_real):
            return ["settings"]
        if settings is None or settings.gain <= 0 or (added.is_real and not settings.is_real):
            return [added.kind]
        return ["settings", added.kind]


class StartGain(Gain):
    """The best trained model against one that the run began with: an untrained reader, or an input."""

    model: str
    trial: str
    has_won: bool
    """Whether the model that the run began with is the winner."""
    trained: str
    trained_f1: float
    untrained_f1: float | None = None
    input_f1: float | None = None

    @property
    def start_f1(self) -> float:
        """The F1 of the model that the run began with."""
        return self.untrained_f1 or self.input_f1 or 0.0


class RunnerUpGain(Gain):
    """The last phase's best trial against its second best, on dev."""

    best: str
    best_f1: float
    trial: str
    runner_up_f1: float


class EnsembleGain(Gain):
    """An ensemble of the best trials against the best one alone, cross-validated on dev."""

    trials: list[str]
    sizes: int | None = None
    """How many sizes of ensemble were tried."""
    is_kept: bool = False


class RivalGain(Gain):
    """A student against its teacher or a download, both in int8."""

    model: str
    latency_ms: float
    student_f1: float
    rival_f1: float


class SpeedVerdict(BaseModel):
    """The winner, or else the best student, beside its teacher and the best download that is fast enough."""

    model_config = ConfigDict(defer_build=True)

    max_latency: float | None = None
    student: str
    latency_ms: float
    teacher: RivalGain
    download: RivalGain | None = None


class Verdict(BaseModel):
    """All comparisons of a finished run. One that could not be made is None."""

    model_config = ConfigDict(defer_build=True)

    winners: str
    """The key of the phases' best trials when the verdict was given. It is out of date once that key changes."""
    winner_key: str | None = None
    winner: str | None = None
    trials: int | None = None
    """How many trials the last phase had."""
    seeds: int
    """How many seeds of `--confirm` the comparison with the defaults rests on."""
    is_real: bool | None = None
    """Whether the search as a whole gained. It did not where a model that it began with won."""
    doubt: str | None = None
    """What makes the comparison with the defaults favour the winner."""
    default: DefaultGain | None = None
    untrained: StartGain | None = None
    input: StartGain | None = None
    runner_up: RunnerUpGain | None = None
    ensemble: EnsembleGain | None = None
    speed: SpeedVerdict | None = None
    """Only in a run that trades F1 for speed, where it takes the place of `untrained` and `input`."""

    @property
    def starts(self) -> dict[str, StartGain]:
        """The comparisons with what the run began with, by kind."""
        return {kind: gain for kind, gain in (("untrained", self.untrained), ("input", self.input)) if gain}

    @property
    def has_start_won(self) -> bool:
        """Whether a model that the run began with is the winner."""
        return any(gain.has_won for gain in self.starts.values())

    # In JSON the comparison with the defaults has no key of its own: its fields stand among the verdict's.
    @model_validator(mode="before")
    @classmethod
    def _nest_default(cls, stored: Any) -> Any:
        return stored | {"default": stored} if isinstance(stored, dict) and "gain" in stored else stored

    @model_serializer(mode="wrap")
    def _flatten_default(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = _without_none(serialize(self))
        return fields.pop("default", {}) | fields


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: _without_none(x) if isinstance(x, dict) else x for key, x in fields.items() if x is not None}
