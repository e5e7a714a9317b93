"""A setting with one value for each model of an input is one parameter each: `weights_1`, `weights_2` and so on."""

from collections.abc import Collection, Mapping
from typing import Any

from trainables.core.errors import InputError
from trainables.core.stage import Stage


def spread(
    values: Mapping[str, Any], stage: Stage[Any], inputs: Collection[str], by_position: bool = False
) -> dict[str, Any]:
    """With `by_position` a list holds each model's value. Otherwise every model gets the same."""
    result = {key: value for key, value in values.items() if key not in stage.per_input}
    for key in values.keys() & stage.per_input:
        role = stage.per_input[key]
        count = len(_numbered(role, inputs))
        each = values[key] if by_position and isinstance(values[key], list) else [values[key]] * count
        if len(each) != count:
            raise InputError(f"{key} lists {len(each)} values for {count} {role}. Give one for each, or one for all.")
        result |= {f"{key}_{number}": value for number, value in enumerate(each, start=1)}
    return result


def gathered(config: Mapping[str, Any], stage: Stage[Any]) -> dict[str, Any]:
    """The config as the stage takes it. A switch that is newer than the study keeps its former behaviour."""
    result = stage.config_type.former_values() | dict(config)
    for key in stage.per_input:
        result[key] = [result.pop(name) for name in _numbered(key, config)]
    return result


def _numbered(stem: str, names: Collection[str]) -> list[str]:
    return [name for number in range(1, len(names) + 1) if (name := f"{stem}_{number}") in names]
