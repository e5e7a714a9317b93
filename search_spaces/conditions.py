"""Conditional settings: those that have an effect only at some values of others."""

from collections.abc import Mapping
from typing import Any

from trainables.core.settings import StageConfig

Conditions = Mapping[str, Mapping[str, Any]]
"""For each conditional setting, the values that it needs of others: a list, or a function that tests one."""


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
