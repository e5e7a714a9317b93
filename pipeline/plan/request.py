"""What a user asks of a search, from the command line or from Python."""

import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from search_spaces.schema import SCALES
from trainables.core.errors import InputError
from trainables.core.files import user_path
from trainables.datasets.options import DEFAULT_READING, ReadOptions

DEFAULT_HOME = "spantune-runs"
LARGEST_NUMBER = 2**31 - 1
MOST_SEEDS_TO_CONFIRM = 100


def from_environment(name: str) -> str | None:
    return os.environ.get(name) or None


def default_home() -> Path:
    return user_path(from_environment("SPANTUNE_HOME") or DEFAULT_HOME)


def default_storage() -> Path | None:
    """Only a new run goes by it."""
    return user_path(text) if (text := from_environment("SPANTUNE_STORAGE")) else None


@dataclass(frozen=True)
class SearchRequest:
    """The fields are the options of `spantune search`. None leaves a choice to the stored run or to the search."""

    search: str
    """A built-in search or a file. With `text` it is only a name."""
    text: str | None = None
    """The search itself, as YAML."""
    data: str | None = field(default_factory=partial(from_environment, "SPANTUNE_DATA"))
    data_label: str | None = None
    """What to call data whose file is a passing one."""
    reading: ReadOptions = DEFAULT_READING
    """`--column`, `--encoding` and `--shares`."""
    home: Path = field(default_factory=default_home)
    storage: Path | None = None
    tracking_uri: str | None = field(default_factory=partial(from_environment, "MLFLOW_TRACKING_URI"))
    address: str | None = field(default_factory=partial(from_environment, "RAY_ADDRESS"))
    name: str | None = None
    scale: str | None = None
    trials: int | Literal["auto"] | None = None
    metric: str | None = None
    sampler: str | None = None
    hours: float | None = None
    seed: int | None = None
    settings: tuple[str, ...] = ()
    """Each as `--set` takes it."""
    warm_start: str | None = None
    confirm: int = 0
    refit: bool = False
    ensemble: bool | None = None
    defaults_only: bool = False
    """As `spantune train`: one trial a phase, in this process."""

    def __post_init__(self) -> None:
        checks: dict[str, tuple[object, Callable[[str], object]]] = {
            "trials": (self.trials, parse_trials),
            "seed": (self.seed, partial(parse_whole_number, lowest=0)),
            "confirm": (self.confirm or None, partial(parse_whole_number, lowest=1, highest=MOST_SEEDS_TO_CONFIRM)),
            "hours": (self.hours, parse_hours),
            "scale": (self.scale, parse_scale),
        }
        for option, (value, parse) in checks.items():
            try:
                if value is not None:
                    object.__setattr__(self, option, parse(str(value)))
            except ValueError as error:
                raise InputError(f"argument --{option}: {error}. See `spantune search --help`.") from error

    def all_settings(self) -> list[str]:
        """`settings`, and the options that are short for a `--set`."""
        short = {"trials": 1 if self.defaults_only else self.trials, "metric": self.metric, "sampler": self.sampler}
        given = {key: json.dumps(value, ensure_ascii=False) for key, value in short.items() if value is not None}
        return [*self.settings, *(f"{key}={value}" for key, value in given.items())]


def parse_whole_number(text: str, lowest: int, highest: int = LARGEST_NUMBER) -> int:
    if not (text.isdecimal() and lowest <= int(text) <= highest):
        raise ValueError(f"'{text}' is not a whole number from {lowest} to {highest}")
    return int(text)


def parse_trials(text: str) -> int | Literal["auto"]:
    if text == "auto":
        return "auto"
    try:
        return parse_whole_number(text, lowest=1)
    except ValueError as error:
        raise ValueError(f"{error}, nor auto") from error


def parse_hours(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"'{text}' is not a number of hours above 0, such as 2 or 0.25")


def parse_scale(text: str) -> str:
    if text not in SCALES:
        raise ValueError(f"invalid choice: '{text}' (choose from {', '.join(map(repr, SCALES))})")
    return text
