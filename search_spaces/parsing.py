"""YAML with numbers as people write them, and within the limits on nesting and size."""

import re
from typing import Any

import yaml

from trainables.core.errors import InputError
from trainables.core.limits import MAX_NESTING, MAX_SEARCH_VALUES, too_deep


class _Loader(yaml.SafeLoader):
    pass


def _whole_number(loader: _Loader, node: yaml.ScalarNode) -> int:
    return int(node.value) if node.value.isdecimal() else loader.construct_yaml_int(node)


# YAML 1.1 takes 1e-4 for text, and 010 for eight.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)
_Loader.add_constructor("tag:yaml.org,2002:int", _whole_number)


def parse_value(text: str, place: str) -> Any:
    _check_limits(text, place)
    return yaml.load(text, _Loader)


def parse_tree(text: str) -> yaml.Node | None:
    return yaml.compose(text, _Loader)


def _check_limits(text: str, place: str) -> None:
    """On the parser's events, before anything is built: a few lines of aliases can stand for billions of values."""
    values, sizes = 0, {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = MAX_SEARCH_VALUES  # an alias within its own anchor has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_NESTING:
            raise too_deep(place)
        if values > MAX_SEARCH_VALUES:
            raise InputError(
                f"{place}: holds more than the limit of {MAX_SEARCH_VALUES:,} values, with its aliases written out. "
                "Check that this is the right file."
            )
