"""The command `compare`, which puts models and prediction files side by side, or lists the runs."""

import argparse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pipeline.cli.options import ANY_DATA, add_data_options, add_options, reading_from
from pipeline.cli.terminal import print_json, say
from pipeline.formatting import counted, visible
from pipeline.notices import warn
from pipeline.store.runs import Home
from pipeline.store.verdict import Difference
from pipeline.views.verdict import interval_text
from trainables.core.errors import InputError
from trainables.datasets.options import DEFAULT_READING
from trainables.datasets.sources import find_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `compare`."""
    parser.add_argument(
        "systems",
        nargs="*",
        metavar="SYSTEM",
        help="a run, `run:NAME/PHASE`, a model's folder, hf:OWNER/NAME or a predictions file (default: list the runs)",
    )
    parser.add_argument("--data", help=f"{ANY_DATA} (default: the first run's)")
    add_data_options(parser)
    parser.add_argument(
        "--split",
        choices=("train", "dev", "test", "all"),
        help="the split to compare on",
    )
    add_options(parser, "home")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> None:
    """Compares the named systems, or lists the runs if none is named."""
    (_compare if options.systems else _list)(options)


def _compare(options: argparse.Namespace) -> None:
    from pipeline.compare.comparison import compare, find_system

    reading = reading_from(options)
    if options.data is None and reading != DEFAULT_READING:
        raise InputError("--column, --encoding and --shares say how --data is read. Add it, or drop them.")
    source = None if options.data is None else find_source(options.data, reading)
    systems = [find_system(name, Home(options.home), reading.encoding) for name in options.systems]
    result = compare(systems, source, options.split)
    rows = result["systems"]
    for warning in (warning for row in rows for warning in row["warnings"]):
        warn(warning)
    if options.json:
        print_json(result)
        return
    part = "" if result["split"] == "all" else f"the {result['split']} split of "
    print(visible(f"On {part}{result['data']}, {counted(result['questions'], 'question')}:"))
    cells = ([row["name"], *(f"{row['metrics'][name]:.2f}" for name in ("f1", "em", "avna"))] for row in rows)
    _print_table(["", "F1", "EM", "AvNA"], cells)
    for line in _differences(rows):
        print(visible(line))


def _differences(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for row in (row for row in rows if row["is_fitted"]):
        yield f"{row['name']} has a threshold that was fitted on other articles of this data, which beat its own."
    for row in rows[1:]:
        finding = "really better" if row["gain"] > 0 else "really worse"
        if not row["is_real"]:
            finding = "no real difference" if row["low"] <= 0 <= row["high"] else "no fair comparison"
        yield f"{row['name']} against {rows[0]['name']}: {finding}, {interval_text(Difference(**row))}."


def _list(options: argparse.Namespace) -> None:
    from pipeline.compare.listing import list_runs

    if options.data is not None or options.split:
        raise InputError("name what to compare on that data: runs, exports, hf:OWNER/NAME or prediction files.")
    rows = list_runs(Home(options.home))
    if options.json:
        print_json(rows)
    elif rows:
        _print_table(["run", "data", "winner", "dev F1", "test F1", "verdict"], map(_run_cells, rows))
    else:
        say(f"{options.home} holds no runs. Start one with `spantune search`, or name another --home.")


def _run_cells(row: Mapping[str, Any]) -> list[str]:
    scores = (f"{row[split]['f1']:.2f}" if row[split] else "" for split in ("dev", "test"))
    verdict = (row["verdict"] or "only the defaults") if row["state"] == "finished" else (row["error"] or row["state"])
    return [row["run"], row["data"] or "", row["winner"] or "", *scores, verdict]


def _print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.table import Table

    from pipeline.cli.tables import make_console

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(header, justify="right" if header.endswith(("F1", "EM", "AvNA")) else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(visible, row))
    make_console().print(table)
