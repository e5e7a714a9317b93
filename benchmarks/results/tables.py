"""Writes the tables of a page from the data file. Each lies between `<!-- NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable, Sequence

from benchmarks.results.figures import Figures, Measurement
from benchmarks.results.rows import Row
from pipeline.formatting import duration
from trainables.core.errors import InputError

Measured = Sequence[tuple[Row, Measurement]]
NO_FIGURES = "Not measured."


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if rows else NO_FIGURES


def _scores(measurement: Measurement, *keys: str) -> list[str]:
    return [f"{measurement.metrics[key]:.2f}" for key in keys]


def _cost(measurement: Measurement) -> list[str]:
    return [duration(measurement.seconds), f"{measurement.gigabytes:.1f} GB"]


def _gain(measurement: Measurement) -> str:
    gain = measurement.gain
    return f"{gain.gain:+.2f} ({gain.low:.2f} to {gain.high:.2f})" if gain else "Trial 0 won"


def solvers(measured: Measured) -> str:
    rows = [
        [row.label, f"{each.examples:,}", *_cost(each), *_scores(each, "f1", "em", "avna", "f1_unfitted"), row.paper]
        for row, each in measured
        if row.command == "train" and not row.solver
    ]
    return _table(["System", "Examples", "Time", "Memory", "F1", "EM", "AvNA", "Unfitted F1", "The paper's F1"], rows)


def classifiers(measured: Measured) -> str:
    rows = [
        [row.label, f"{each.examples:,}", *_cost(each), *_scores(each, "accuracy", "f1"), _gain(each), row.paper]
        for row, each in measured
        if row.solver
    ]
    header = ["Classifier", "Examples", "Time", "Memory", "Accuracy", "Gated F1", "Over its solver", "The paper's"]
    return _table(header, rows)


def searches(measured: Measured) -> str:
    rows = [
        [row.label, str(each.trials), *_cost(each), *_scores(each, "f1", "em", "avna"), _gain(each)]
        for row, each in measured
        if row.command == "search"
    ]
    return _table(["Search", "Trials", "Time", "Memory", "F1", "EM", "AvNA", "Over trial 0"], rows)


def commands(measured: Measured) -> str:
    by_setup: dict[str, list[str]] = {}
    for _, each in measured:
        setup = f"{each.hardware}; {each.device}; torch {each.torch}; seed {each.seed}"
        by_setup.setdefault(setup, []).append(each.command)
    lines = [line for setup, each in by_setup.items() for line in (f"# {setup}", *each)]
    return "\n".join(["```sh", *lines, "```"]) if lines else NO_FIGURES


TABLES: tuple[Callable[[Measured], str], ...] = (solvers, classifiers, searches, commands)


def with_tables(page: str, rows: Sequence[Row], figures: Figures) -> str:
    """A row whose recipe has changed since it ran is left out."""
    measured = [(row, measurement) for row in rows if (measurement := figures.current(row))]
    for table in TABLES:
        start = f"<!-- {table.__name__} -->"
        place = re.search(rf"{start}\n((?:(?!<!--).)*)<!-- end -->", page, re.DOTALL)
        if place is None:
            raise InputError(f"the page has no `{start}` with an `<!-- end -->` after it.")
        page = f"{page[: place.start(1)]}\n{table(measured)}\n\n{page[place.end(1) :]}"
    return page
