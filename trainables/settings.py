"""The base of every config."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict

Part = TypeVar("Part", bound="Settings")


class Settings(BaseModel):
    """Immutable, with unknown keys refused. A stage's config inherits several, so its keys stay flat."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def part(self, kind: type[Part]) -> Part:
        """The keys of one base class alone, so that a cache key ignores the others."""
        return kind(**{key: getattr(self, key) for key in kind.model_fields})
