"""The base classes of every config, and the switches by which a new default leaves stored runs as they were."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

Part = TypeVar("Part", bound="Settings")


def switch(default: Any, *, former: Any, **constraints: Any) -> Any:
    """Declares a setting whose default changes behaviour. A run or a model that was stored without it gets `former`."""
    return Field(default, json_schema_extra={"former": former}, **constraints)


class Settings(BaseModel):
    """An immutable group of settings that refuses unknown keys.

    A stage's config inherits several groups, so its keys stay flat. The manual's reference is made from the docstrings.
    A field that only changes an inherited default has no docstring, and keeps the inherited one.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    used_when: ClassVar[dict[str, Any]] = {}
    """The values that other settings must have for a setting to take effect, by that setting's name.

    Each condition is a list of values or a predicate. A condition on a key that the config lacks is ignored.
    """

    @classmethod
    def former_values(cls) -> dict[str, Any]:
        """Returns the value that each switch has in a run or a model that was stored without it."""
        extras = {key: field.json_schema_extra for key, field in cls.model_fields.items()}
        return {key: extra["former"] for key, extra in extras.items() if isinstance(extra, dict) and "former" in extra}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Makes settings from stored values, with the former value for each switch that they lack."""
        return cls(**cls.former_values() | dict(stored))

    def part(self, kind: type[Part]) -> Part:
        """Returns the settings of one base class alone, so that a cache key ignores the others."""
        return kind(**{key: getattr(self, key) for key in kind.model_fields})


class StageConfig(Settings):
    """The base of every stage's config."""

    unsearchable: ClassVar[frozenset[str]] = frozenset({"examples"})
    """The keys that all trials of a phase must share, or their rungs could not be compared."""

    examples: int = Field(20_000, ge=1)
    """The length of a trial's training, in windows, pretraining blocks or cloze questions, if the stage trains."""

    def fitted_to(self, train_questions: int) -> Self:
        """Returns the config as it is run on a data set with this many training questions."""
        return self

    def for_rehearsal(self) -> Self:
        """Returns the config with which a dry run times a stage that trains nothing."""
        return self

    def evaluation_cost(self, questions: int) -> int:
        """Returns the work of evaluating on this many questions, in units of one question that is only scored."""
        return questions
