"""Options that several commands share."""

import argparse
import os
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import TypeVar

from pipeline.cli.data_options import add_data_options, reading_from
from pipeline.plan.request import DEFAULT_HOME, LARGEST_NUMBER, SearchRequest, parse_hours, parse_whole_number
from search_spaces.schema import SCALES
from trainables.core.files import user_path

Value = TypeVar("Value")

DATA_HELP = (
    "a JSON, JSON Lines, parquet, CSV, TSV or Excel file, a folder of train and dev files, hf:OWNER/NAME, or sample"
)


def as_argument(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """argparse shows the message of its own kind of error only."""

    def checked(text: str) -> Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return checked


def whole_number(lowest: int, highest: int = LARGEST_NUMBER) -> Callable[[str], int]:
    return as_argument(partial(parse_whole_number, lowest=lowest, highest=highest))


def request_from(options: argparse.Namespace) -> SearchRequest:
    """Each option has the name of its field."""
    given = {each.name: getattr(options, each.name) for each in fields(SearchRequest) if each.name in options}
    given["settings"] = tuple(options.settings)
    return SearchRequest(**given, reading=reading_from(options))


def add_home(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--home",
        type=user_path,
        default=os.environ.get("SPANTUNE_HOME") or DEFAULT_HOME,
        help=f"the runs and mlflow.db, on local disk (default: $SPANTUNE_HOME or ./{DEFAULT_HOME})",
    )


def add_storage(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--storage",
        type=user_path,
        help="the cache and the models, which all workers must reach (default: $SPANTUNE_STORAGE or HOME/storage)",
    )


def add_tracking_uri(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tracking-uri",
        default=os.environ.get("MLFLOW_TRACKING_URI"),
        metavar="URI",
        help="an MLflow server or database, or home (default: $MLFLOW_TRACKING_URI, else the run's last, else home)",
    )


def add_address(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--address", default=os.environ.get("RAY_ADDRESS") or None, help=meaning)


def add_run_choice(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="the run's name (default: the latest)")
    add_home(parser)


def add_search_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("search", metavar="NAME|FILE", help="a built-in search (see `list`) or a YAML file")
    parser.add_argument(
        "--data",
        default=os.environ.get("SPANTUNE_DATA") or None,
        help=f"{DATA_HELP} (default: $SPANTUNE_DATA, else SQuAD 2.0 from the hub, else the sample)",
    )
    add_data_options(parser)
    add_home(parser)
    add_storage(parser)
    add_tracking_uri(parser)
    parser.add_argument("--name", help="the run's name (default: the search's)")
    parser.add_argument("--scale", choices=SCALES, help="default: gpu if there is one, else cpu")
    parser.add_argument(
        "--hours",
        type=as_argument(parse_hours),
        help="end with a winner within this time (default: the search's own limit, if it has one)",
    )
    parser.add_argument("--refit", action="store_true", help="train the winning settings again on train and dev")
    parser.add_argument(
        "--metric", metavar="NAME[:min|:max]", help="what ranks the last phase's trials, as in em or val/loss:min"
    )
    parser.add_argument("--dry-run", action="store_true", help="show the phases, with estimated time and disk")
    parser.add_argument("--seed", type=whole_number(0), help="default: 0")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="[PHASE.]KEY=VALUE",
        help="fix a setting, or search it with a list or '{low: A, high: B}'; may be repeated",
    )
