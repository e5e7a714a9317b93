"""A YAML document that remembers where each value came from, so that errors can name the place."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from trainables.data.files import read_bytes
from trainables.errors import InputError, suggest

Keys = tuple[str, ...]
Model = TypeVar("Model", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    pass


# YAML 1.1 takes 1e-4 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)


def parse_value(text: str) -> Any:
    return yaml.load(text, _Loader)


@dataclass
class Document:
    name: str
    values: dict[str, Any]
    places: dict[Keys, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, name: str) -> "Document":
        content = read_bytes(path)
        try:
            values, tree = yaml.load(content, _Loader), yaml.compose(content, _Loader)
            lines = dict(_lines(tree, (), name))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(f"{name}, line {line}: not valid YAML ({error.problem}). Correct it there.") from error
        except (yaml.YAMLError, RecursionError, ValueError, LookupError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{name}: not valid YAML ({cause}). Save it as plain UTF-8 text.") from error
        if not isinstance(values, dict) or "phases" not in values:
            raise InputError(f"{name}: a search file needs 'phases'. `spantune list electra` prints one to copy.")
        return cls(name, values, {keys: f"{name}, line {n} ({'.'.join(keys)})" for keys, n in lines.items()})

    def error(self, keys: Keys, message: str) -> InputError:
        known = (self.places[keys[:depth]] for depth in range(len(keys), 0, -1) if keys[:depth] in self.places)
        return InputError(f"{next(known, self.name)}: {message}")

    def mapping(self, keys: Keys) -> dict[str, Any]:
        """The mapping at these keys, made if it is absent or was left empty."""
        values = self.values
        for depth, key in enumerate(keys, start=1):
            if not isinstance(values.get(key), dict | None):
                raise self.error(keys[:depth], "must be a mapping, written as `key: value` lines.")
            # Copied, because a YAML alias shares one object between places.
            values[key] = values = {str(name): value for name, value in (values.get(key) or {}).items()}
        return values

    def put(self, keys: Keys, value: Any, place: str) -> None:
        self.mapping(keys[:-1])[keys[-1]] = value
        self.places = {known: at for known, at in self.places.items() if known[: len(keys)] != keys} | {keys: place}

    def validate(self, model: type[Model], values: Any, keys: Keys) -> Model:
        try:
            return model.model_validate(values)
        except ValidationError as error:
            inner, message = explain(error, model)
            raise self.error(keys + inner, message) from error


def explain(error: ValidationError, model: type[BaseModel]) -> tuple[Keys, str]:
    """The keys that lead to the first problem, and a sentence on it."""
    problems = error.errors()
    # A misspelt key also shows as a missing one, and is the better thing to report.
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    keys = tuple(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return keys, f"unknown key '{keys[-1]}'. {suggest(keys[-1], model.model_fields)}"
    if problem["type"] == "missing":
        return keys, f"'{keys[-1]}' is missing. Add it."
    if problem["type"] == "value_error":
        return keys, f"{problem['ctx']['error']}."
    rule = problem["msg"].removeprefix("Input ")
    return keys, f"{keys[0] if keys else 'it'} is {problem['input']!r:.60}, but {rule[0].lower()}{rule[1:]}."


def _lines(node: yaml.Node | None, keys: Keys, name: str) -> Iterator[tuple[Keys, int]]:
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            line = key.start_mark.line + 1
            if key.value in seen:  # YAML would silently keep the last
                raise InputError(f"{name}, line {line}: '{key.value}' is given twice. Keep one.")
            seen.add(key.value)
            yield (*keys, key.value), line
            yield from _lines(value, (*keys, key.value), name)
