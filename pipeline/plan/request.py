"""What a user asks of a search, with the one declaration of each option.

The options of `search` and `train`, their help, their checks and the command that a cluster is sent all follow from
the fields of `SearchRequest`. To offer a new option in Python too, add its keyword to `spantune.search`.
"""

# ruff: noqa: RUF009 (`_option` returns a `field`)

import json
import math
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal

from search_spaces.schema import SCALES
from trainables.core.errors import InputError
from trainables.core.files import user_path
from trainables.datasets.options import DEFAULT_READING, ReadOptions

DEFAULT_HOME = "spantune-runs"
LARGEST_NUMBER = 2**31 - 1
MOST_SEEDS_TO_CONFIRM = 100
LENGTH_KEYS = frozenset({"trials", "examples", "trial_time_share", "pruner"})
"""The settings with which a user says how the time is to be spent."""


def from_environment(name: str) -> str | None:
    """Returns an environment variable, or None if it is unset or empty."""
    return os.environ.get(name) or None


def default_home() -> Path:
    """Returns the folder that holds the runs when the user names none."""
    return user_path(OPTIONS["home"].current_default())


def default_storage() -> Path | None:
    """Returns the folder in $SPANTUNE_STORAGE, if any. A run that already exists keeps its own storage."""
    return user_path(text) if (text := from_environment("SPANTUNE_STORAGE")) else None


def parse_whole_number(text: str, lowest: int, highest: int = LARGEST_NUMBER) -> int:
    """Reads a whole number within these bounds, or raises ValueError."""
    if not (text.isdecimal() and lowest <= int(text) <= highest):
        raise ValueError(f"'{text}' is not a whole number from {lowest} to {highest}")
    return int(text)


def _parse_trials(text: str) -> int | str:
    try:
        return text if text == "auto" else parse_whole_number(text, lowest=1)
    except ValueError as error:
        raise ValueError(f"{error}, nor auto") from error


def _parse_amount(text: str, unit: str, examples: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"'{text}' is not a number of {unit} above 0, such as {examples}")


def _parse_scale(text: str) -> str:
    if text not in SCALES:
        raise ValueError(f"invalid choice: '{text}' (choose from {', '.join(map(repr, SCALES))})")
    return text


@dataclass(frozen=True)
class Option:
    """How one field of `SearchRequest` is written on the command line, explained and checked."""

    flag: str
    help: str
    default_help: str = ""
    """What applies when the option is left out, in words."""
    kind: Literal["value", "repeated", "switch", "yes_or_no"] = "value"
    """A switch takes no value, and a yes-or-no option also has a --no- form."""
    metavar: str | None = None
    parse: Callable[[str], Any] | None = None
    """Turns the text into the value, or raises ValueError."""
    default: Any = None
    variable: str = ""
    """The environment variable that takes the place of `default` when it is set."""
    for_train: bool = True
    """Whether `train` has the option too."""

    def current_default(self) -> Any:
        """Returns the value that the option has if it is left out, given the environment."""
        return from_environment(self.variable) or self.default

    def arguments(self, value: Any) -> list[str]:
        """Writes a value of this option as the words of a command line."""
        if value is None or value == self.default:
            return []
        if self.kind in ("switch", "yes_or_no"):
            return [self.flag if value else self.flag.replace("--", "--no-")]
        return [f"{self.flag}={each}" for each in (value if self.kind == "repeated" else [value])]


def _option(flag: str, help: str, default_help: str = "", **details: Any) -> Any:
    """Declares a field of `SearchRequest` that is also an option. It takes the arguments of `Option`."""
    option = Option(flag, help, default_help, **details)
    return field(default_factory=option.current_default, metadata={"option": option})


@dataclass(frozen=True)
class SearchRequest:
    """A search as the user asked for it. None leaves a choice to the stored run or to the search file."""

    search: str
    """A built-in search or a file. With `text` it is only a name."""
    text: str | None = None
    """The search itself as YAML, where Python gave a dict."""
    data: str | None = _option(
        "--data",
        "a JSON, JSON Lines, parquet, CSV, TSV or Excel file, a folder of train and dev files, hf:OWNER/NAME, "
        "or `sample`",
        "$SPANTUNE_DATA, else SQuAD 2.0 from the hub, else the sample",
        variable="SPANTUNE_DATA",
    )
    data_label: str | None = None
    """What to call the data in messages, where `data` is a temporary file."""
    reading: ReadOptions = DEFAULT_READING
    """`--column`, `--encoding` and `--shares`, which every command that reads data has."""
    home: Path = _option(
        "--home",
        "the folder of the runs and mlflow.db, on a local disk, as SQLite needs one",
        f"$SPANTUNE_HOME, else ./{DEFAULT_HOME}",
        parse=user_path,
        default=DEFAULT_HOME,
        variable="SPANTUNE_HOME",
    )
    storage: Path | None = _option(
        "--storage",
        "the folder of the cache and the models, which all workers must reach",
        "$SPANTUNE_STORAGE, else HOME/storage",
        parse=user_path,
    )
    tracking_uri: str | None = _option(
        "--tracking-uri",
        "an MLflow server or database, or `home` for HOME/mlflow.db",
        "$MLFLOW_TRACKING_URI, else the run's last, else `home`",
        metavar="URI",
        variable="MLFLOW_TRACKING_URI",
    )
    name: str | None = _option(
        "--name",
        "the run's name, of up to 100 letters, digits, spaces and `._+-`",
        "the search's, with `-sample` if it falls back to the sample",
    )
    scale: str | None = _option(
        "--scale",
        "the size of the search",
        "`gpu` if there is one, else `cpu`",
        metavar=f"{{{','.join(SCALES)}}}",
        parse=_parse_scale,
    )
    hours: float | None = _option(
        "--hours",
        "a time limit for the whole command, which also sizes some searches",
        "the search's, if any",
        parse=partial(_parse_amount, unit="hours", examples="2 or 0.25"),
    )
    refit: bool = _option("--refit", "train the winning settings again on train and dev", kind="switch", default=False)
    metric: str | None = _option(
        "--metric",
        "what ranks the last phase's trials, with an optional `:min` or `:max`, as in `val/loss:min`",
        "the search's",
        metavar="NAME",
    )
    max_latency: float | None = _option(
        "--max-latency",
        "for `shrink`, the milliseconds that one answer may take on one thread",
        "the fastest model within 1 F1 of the teacher",
        metavar="MS",
        parse=partial(_parse_amount, unit="milliseconds", examples="30"),
    )
    unlabelled: str | None = _option(
        "--unlabelled",
        "for `shrink`, questions or documents for the teacher to label. In a text file, each line that ends in a "
        "question mark is a question, and the rest is one document. A data file's rows may lack a question or a "
        "context. A question without a context gets the passage that matches it best. Text from dev and test is "
        "left out",
        metavar="FILE",
    )
    dry_run: bool = _option(
        "--dry-run",
        "only show the phases, with a rough estimate of their time and disk. It downloads what the search needs and "
        "times a few steps, but makes no run and rents no machine",
        kind="switch",
        default=False,
    )
    seed: int | None = _option(
        "--seed",
        "seeds the proposals, the weights and the data order. All trials share it, except those of `adapt`",
        "0",
        parse=partial(parse_whole_number, lowest=0),
    )
    settings: tuple[str, ...] = _option(
        "--set",
        "fix a setting, or search it with a list or `'{low: A, high: B}'`; may be repeated",
        kind="repeated",
        metavar="[PHASE.]KEY=VALUE",
        default=(),
    )
    address: str | None = _option(
        "--address",
        "a running Ray cluster, as `HOST:6379` or `auto`, or `local` for this machine",
        "$RAY_ADDRESS, else `local`",
        variable="RAY_ADDRESS",
        for_train=False,
    )
    trials: int | Literal["auto"] | None = _option(
        "--trials",
        "the number of trials in each phase, or `auto` to fill --hours",
        "the search's",
        metavar="N",
        parse=_parse_trials,
        for_train=False,
    )
    sampler: str | None = _option(
        "--sampler",
        "what proposes settings: `tpe`, `random`, `grid` or `gp`",
        "the search's",
        metavar="NAME",
        for_train=False,
    )
    ensemble: bool | None = _option(
        "--ensemble",
        "whether an ensemble of the best trials may win; the run remembers this",
        "yes",
        kind="yes_or_no",
        for_train=False,
    )
    warm_start: str | None = _option(
        "--warm-start",
        "try that run's best three settings right after the defaults, moved into this search's ranges",
        metavar="RUN",
        for_train=False,
    )
    confirm: int = _option(
        "--confirm",
        "base the verdict on reruns of the winner and the defaults with N new seeds",
        metavar="N",
        parse=partial(parse_whole_number, lowest=1, highest=MOST_SEEDS_TO_CONFIRM),
        default=0,
        for_train=False,
    )
    defaults_only: bool = False
    """Whether to run one trial a phase in this process, as `spantune train` does."""

    def __post_init__(self) -> None:
        """Checks the values as the command line does, so that a caller in Python gets the same messages."""
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            is_off = value is None or value == option.default == 0  # A default of 0, as of --confirm, means "none".
            try:
                if option.kind == "repeated":
                    object.__setattr__(self, name, tuple(value))
                elif option.parse and not is_off:
                    object.__setattr__(self, name, option.parse(str(value)))
            except ValueError as error:
                raise InputError(f"argument {option.flag}: {error}. See `spantune search --help`.") from error

    def all_settings(self) -> list[str]:
        """Returns `settings`, followed by the options that are short for a `--set`."""
        short: dict[str, Any] = {"trials": 1 if self.defaults_only else self.trials}
        short |= {"metric": self.metric, "sampler": self.sampler}
        short |= {"max_latency": self.max_latency, "unlabelled": self.unlabelled}
        given = {key: json.dumps(value, ensure_ascii=False) for key, value in short.items() if value is not None}
        return [*self.settings, *(f"{key}={value}" for key, value in given.items())]

    @property
    def leaves_sizes_open(self) -> bool:
        """Whether the time may size the search, which it may not if the user says how to spend the time."""
        given = [[part.strip() for part in setting.partition("=")] for setting in self.settings]
        sets_length = any(key.rpartition(".")[2] in LENGTH_KEYS for key, _, _ in given)
        # A race may have no worker for anything but the defaults, so it must not take a search of the user's own.
        has_own_search = self.sampler or self.warm_start or any(value.startswith(("[", "{")) for _, _, value in given)
        return not (self.trials or self.confirm or self.refit or sets_length or has_own_search)

    def arguments(self, without: Collection[str]) -> list[str]:
        """Writes the options as the words of a command line, except for the fields in `without`."""
        written = (option.arguments(getattr(self, name)) for name, option in OPTIONS.items() if name not in without)
        return [*(word for words in written for word in words), *self.reading.arguments()]


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(SearchRequest) if each.metadata}
"""Each option by the name of its field, in the order of `--help`."""
