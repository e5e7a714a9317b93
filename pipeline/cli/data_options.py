"""The options of every command that reads a user's data."""

import argparse

from trainables.datasets.options import COLUMN_FIELDS, ReadOptions


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """Adds `--column`, `--encoding` and `--shares`, which say how a user's data is read and divided."""
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        dest="columns",
        metavar="FIELD=NAME",
        help=f"the data's own name for a field ({', '.join(COLUMN_FIELDS)}), as in context=review; may be repeated",
    )
    parser.add_argument("--encoding", metavar="NAME", help="of text files, as in cp1252 (default: detected)")
    parser.add_argument(
        "--shares",
        metavar="TRAIN,DEV,TEST",
        help="how data with no dev file is divided, in percent (default: 80,10,10)",
    )


def reading_from(options: argparse.Namespace) -> ReadOptions:
    """Checks the options that `add_data_options` added, and returns them as one value."""
    return ReadOptions.parse(options.columns, options.encoding, options.shares)
