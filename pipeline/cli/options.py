"""The options that several commands share, and the request that a search's options make."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from pipeline.plan.request import LARGEST_NUMBER, OPTIONS, SearchRequest, parse_whole_number
from trainables.datasets.options import COLUMN_FIELDS, ReadOptions

Value = TypeVar("Value")

DATA_HELP = OPTIONS["data"].help
ANY_DATA = "the questions, as for `search --data`"
IGNORED_HOME = "has no effect here, and is accepted so that every command takes it"
ACTIONS: dict[str, Any] = {"repeated": "append", "switch": "store_true", "yes_or_no": argparse.BooleanOptionalAction}


def _as_type(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """Makes a `type` for argparse, which shows the message of its own kind of error only."""

    def checked(text: str) -> Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return checked


def whole_number(lowest: int, highest: int = LARGEST_NUMBER) -> Callable[[str], int]:
    """Returns an argparse `type` for a whole number within these bounds."""
    return _as_type(partial(parse_whole_number, lowest=lowest, highest=highest))


def add_options(parser: argparse.ArgumentParser, *names: str) -> None:
    """Adds the options that these fields of `SearchRequest` declare."""
    for name in names:
        option = OPTIONS[name]
        details: dict[str, Any] = {
            "action": ACTIONS.get(option.kind),
            "metavar": option.metavar,
            "type": option.parse and _as_type(option.parse),
        }
        parser.add_argument(
            option.flag,
            dest=name,
            default=[] if option.kind == "repeated" else option.current_default(),
            help=f"{option.help} (default: {option.default_help})" if option.default_help else option.help,
            **{key: value for key, value in details.items() if value},
        )


def add_ignored_home(parser: argparse.ArgumentParser) -> None:
    """Adds `--home` to a command that reads no runs, so that a script can give every command the same one."""
    parser.add_argument("--home", help=IGNORED_HOME)


def add_split_option(parser: argparse.ArgumentParser) -> None:
    """Adds the `--split` of `predict` and `evaluate`, which must choose the same questions."""
    parser.add_argument(
        "--split",
        choices=("train", "dev", "test"),
        help="the split to use, divided as in a search (default: all of a single file, else dev)",
    )


def add_search_options(parser: argparse.ArgumentParser, for_train: bool = False) -> None:
    """Adds the arguments of `search`, or those of them that `train` has."""
    parser.add_argument("search", metavar="SEARCH", help="a built-in search (see `list`) or a YAML file")
    for name, option in OPTIONS.items():
        if option.for_train or not for_train:
            add_options(parser, name)
        if name == "data":
            add_data_options(parser)
    parser.set_defaults(defaults_only=for_train)


def request_from(options: argparse.Namespace) -> SearchRequest:
    """Makes the request from the parsed arguments of `search`, `train` or `cluster submit`."""
    given = {name: value for name, value in vars(options).items() if name in OPTIONS}
    return SearchRequest(options.search, reading=reading_from(options), defaults_only=options.defaults_only, **given)


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """Adds `--column`, `--encoding` and `--shares`, which say how a user's data is read and divided."""
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        dest="columns",
        metavar="FIELD=NAME",
        help=f"the data's own name for a field ({', '.join(COLUMN_FIELDS)}), as in `context=review`; may be repeated",
    )
    add_encoding_option(parser)
    parser.add_argument(
        "--shares",
        metavar="TRAIN,DEV,TEST",
        help="how data with no dev file is divided, in percent (default: 80,10,10, or 80,20 under 1,000 questions)",
    )


def add_encoding_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--encoding`."""
    parser.add_argument("--encoding", metavar="NAME", help="the text files' encoding, as in cp1252 (default: detected)")


def reading_from(options: argparse.Namespace) -> ReadOptions:
    """Checks the options that `add_data_options` added, and returns them as one value."""
    return ReadOptions.parse(options.columns, options.encoding, options.shares)
