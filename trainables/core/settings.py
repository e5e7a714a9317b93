"""The base of every config."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

Part = TypeVar("Part", bound="Settings")


def switch(default: Any, *, former: Any, **constraints: Any) -> Any:
    """A setting whose default changes behaviour. What was stored without it gets `former`, and behaves as it did."""
    return Field(default, json_schema_extra={"former": former}, **constraints)


class Settings(BaseModel):
    """Immutable, with unknown keys refused. A stage's config inherits several, so its keys stay flat."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    used_when: ClassVar[dict[str, Any]] = {}
    """For a setting that can be without effect, what other settings must be for it to have one.

    Each condition is a list of values or a predicate. One on a key that the config lacks is ignored.
    """

    @classmethod
    def former_values(cls) -> dict[str, Any]:
        """What each switch means where it was not stored."""
        extras = {key: field.json_schema_extra for key, field in cls.model_fields.items()}
        return {key: extra["former"] for key, extra in extras.items() if isinstance(extra, dict) and "former" in extra}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**cls.former_values() | dict(stored))

    def part(self, kind: type[Part]) -> Part:
        """The keys of one base class alone, so that a cache key ignores the others."""
        return kind(**{key: getattr(self, key) for key in kind.model_fields})


class StageConfig(Settings):
    """What every stage's config has."""

    unsearchable: ClassVar[frozenset[str]] = frozenset({"examples"})
    """Keys that all trials of a phase must share, or their rungs could not be compared."""

    examples: int = Field(20_000, ge=1)

    def fitted_to(self, train_questions: int) -> Self:
        """The config as it is run on a data set of this size."""
        return self

    def evaluation_cost(self, questions: int) -> int:
        """Counted in questions that are only scored."""
        return questions
