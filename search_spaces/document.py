"""Reads a search file's YAML, and remembers where each value came from so that errors can name the place."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from search_spaces.schema import Search
from trainables.core.errors import InputError, quoted, suggest
from trainables.core.files import (
    MAX_NESTING,
    MAX_SEARCH_BYTES,
    MAX_SEARCH_VALUES,
    decode,
    read_bytes,
    too_deep,
    warn_of_code_page,
)

Keys = tuple[str, ...]
Model = TypeVar("Model", bound=BaseModel)
FROM_HOURS = "from_hours"
TOP_KEYS = {*Search.model_fields, "scales", FROM_HOURS}


@dataclass
class Document:
    """A search file's raw values, with the line or the `--set` that each came from."""

    name: str
    values: dict[str, Any]
    places: dict[Keys, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, name: str) -> "Document":
        """Reads a search file in any text encoding. Messages call it `name`."""
        text, code_page = decode(read_bytes(path, MAX_SEARCH_BYTES), name, other_fix="")  # --encoding is for data.
        warn_of_code_page(code_page, name, other_fix="")
        # Text copied from a web page is indented with no-break spaces, which YAML takes for letters.
        return cls.parse(text.replace("\u00a0", " "), name)

    @classmethod
    def parse(cls, text: str, name: str) -> "Document":
        """Parses a search's YAML, and checks its top-level keys."""
        try:
            values = parse_value(text, name)
            lines = dict(_lines(yaml.compose(text, _Loader), (), name))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            written = "".join(text.split("\n")[line - 1 : line])
            fix = "Indent with spaces, not tabs" if "\t" in written else f"Correct it there: {quoted(written.strip())}"
            raise InputError(f"{name}, line {line}: not valid YAML ({error.problem}). {fix}.") from error
        except (yaml.YAMLError, RecursionError, ValueError, LookupError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{name}: not valid YAML ({cause}). Save it as plain UTF-8 text.") from error
        for (key, *deeper), line in lines.items():
            if not deeper and key not in TOP_KEYS:
                raise InputError(f"{name}, line {line} ({key}): unknown key '{key}'. {suggest(key, TOP_KEYS)}")
        if not isinstance(values, dict) or "phases" not in values:
            raise InputError(f"{name}: a search file needs 'phases'. `spantune list electra` prints one to copy.")
        return cls(name, values, {keys: f"{name}, line {n} ({'.'.join(keys)})" for keys, n in lines.items()})

    def error(self, keys: Keys, message: str) -> InputError:
        """Makes an error that names the place of the value at these keys, or of the nearest one around it."""
        known = (self.places[keys[:depth]] for depth in range(len(keys), 0, -1) if keys[:depth] in self.places)
        return InputError(f"{next(known, self.name)}: {message}")

    def mapping(self, keys: Keys) -> dict[str, Any]:
        """Returns the mapping at these keys, which is made if it is absent or was left empty."""
        values = self.values
        for depth, key in enumerate(keys, start=1):
            if not isinstance(values.get(key), dict | None):
                raise self.error(keys[:depth], "must be a mapping, written as `key: value` lines.")
            # The mapping is copied, because a YAML alias shares one object between places.
            values[key] = values = {str(name): value for name, value in (values.get(key) or {}).items()}
        return values

    def put(self, keys: Keys, value: Any, place: str) -> None:
        """Sets the value at these keys, and records where it came from."""
        self.mapping(keys[:-1])[keys[-1]] = value
        self.places = {known: at for known, at in self.places.items() if known[: len(keys)] != keys} | {keys: place}

    def validate(self, model: type[Model], values: Any, keys: Keys) -> Model:
        """Makes a pydantic model from the values at these keys, or raises an error that names the place."""
        try:
            return model.model_validate(values)
        except ValidationError as error:
            inner, message = explain(error, model)
            raise self.error(keys + inner, message) from error


def explain(error: ValidationError, model: type[BaseModel]) -> tuple[Keys, str]:
    """Returns the keys that lead to pydantic's first problem, and a sentence on it."""
    problems = error.errors()
    # A misspelt key also shows as a missing one, and is the better thing to report.
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    keys = tuple(map(str, problem["loc"]))
    if len(keys) == 2 and keys[0] in ("trials", "first_rung"):  # pydantic adds which of two types it tried.
        keys = keys[:1]
    if problem["type"] == "extra_forbidden":
        return keys, f"unknown key '{keys[-1]}'. {suggest(keys[-1], model.model_fields)}"
    if problem["type"] == "missing":
        return keys, f"'{keys[-1]}' is missing. Add it."
    if problem["type"] == "value_error":
        return keys, f"{problem['ctx']['error']}."
    if problem["input"] is None and keys:
        return keys, f"'{keys[-1]}' has no value. Give it one, or remove it."
    rule = problem["msg"].removeprefix("Input ")
    return keys, f"{keys[0] if keys else 'it'} is {problem['input']!r:.60}, but {rule[0].lower()}{rule[1:]}."


def _lines(node: yaml.Node | None, keys: Keys, name: str) -> Iterator[tuple[Keys, int]]:
    """Yields the line number of every key, and refuses a key that is given twice."""
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            line = key.start_mark.line + 1
            if key.value in seen:  # YAML would silently keep the last one.
                raise InputError(f"{name}, line {line}: '{key.value}' is given twice. Keep one.")
            seen.add(key.value)
            yield (*keys, key.value), line
            yield from _lines(value, (*keys, key.value), name)


class _Loader(yaml.SafeLoader):
    """A safe loader that reads numbers as people write them."""


def _whole_number(loader: _Loader, node: yaml.ScalarNode) -> int:
    return int(node.value) if node.value.isdecimal() else loader.construct_yaml_int(node)


# YAML 1.1 takes 1e-4 for text, and 010 for eight.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)
_Loader.add_constructor("tag:yaml.org,2002:int", _whole_number)


def parse_value(text: str, place: str) -> Any:
    """Parses YAML text that is within the limits on nesting and size. Errors name `place`."""
    _check_limits(text, place)
    return yaml.load(text, _Loader)


def _check_limits(text: str, place: str) -> None:
    """Raises if the YAML is too deep or too large.

    It goes by the parser's events, before anything is built, as a few lines of aliases can stand for billions of
    values.
    """
    values, sizes = 0, {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = MAX_SEARCH_VALUES  # An alias within its own anchor has no end.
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
