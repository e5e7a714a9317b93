"""Writes the tables of a page from the data file. Each lies between `<!-- NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable, Sequence
from statistics import mean

from benchmarks.claims import Claim, variants_of
from benchmarks.results.figures import ClaimFigures, Figures, Gain, Measurement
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


def _gain(gain: float | None) -> str:
    return "Trial 0 won" if gain is None else f"{gain:+.2f}"


def _interval(gain: Gain) -> str:
    return f"{gain.gain:+.2f} ({gain.low:.2f} to {gain.high:.2f})"


def _label(row: Row, measurement: Measurement) -> str:
    """Returns the row's label, with the device and precision if the score depends on their speed."""
    return f"{row.label} ({measurement.device})" if row.hours else row.label


def solvers(measured: Measured) -> str:
    """Returns the table of the solvers that were trained once."""
    rows = [
        [row.label, f"{each.examples:,}", *_cost(each), *_scores(each, "f1", "em", "avna", "f1_unfitted"), row.paper]
        for row, each in measured
        if row.command == "train" and not row.solver
    ]
    return _table(["System", "Examples", "Time", "Memory", "F1", "EM", "AvNA", "Unfitted F1", "The paper's F1"], rows)


def classifiers(measured: Measured) -> str:
    """Returns the table of the classifiers, each with its gain over its solver."""
    rows = [
        [row.label, f"{each.examples:,}", *_cost(each), *_scores(each, "accuracy", "f1"), _gain(each.gain), row.paper]
        for row, each in measured
        if row.solver
    ]
    header = ["Classifier", "Examples", "Time", "Memory", "Accuracy", "Gated F1", "Over its solver", "The paper's"]
    return _table(header, rows)


def searches(measured: Measured) -> str:
    """Returns the table of the searches."""
    rows = [
        [_label(row, each), str(each.trials), *_cost(each), *_scores(each, "f1", "em", "avna"), _gain(each.gain)]
        for row, each in measured
        if row.command == "search"
    ]
    return _table(["Search", "Trials", "Time", "Memory", "F1", "EM", "AvNA", "Gain"], rows)


def commands(measured: Measured) -> str:
    """Returns a code block with each row's command, grouped by hardware and seed."""
    by_setup: dict[str, list[str]] = {}
    for _, each in measured:
        setup = f"{each.hardware}; {each.device}; torch {each.torch}; seed {each.seed}"
        by_setup.setdefault(setup, []).append(each.command)
    lines = [line for setup, each in by_setup.items() for line in (f"# {setup}", *each)]
    return "\n".join(["```sh", *lines, "```"]) if lines else NO_FIGURES


def variants(asked: Sequence[Claim], figures: ClaimFigures) -> str:
    """Returns the table of each variant's time and scores over its seeds."""
    rows = []
    for variant in variants_of(asked):
        seconds, f1, forced = (figures.variants[variant.name][key] for key in ("seconds", "f1", "forced_f1"))
        scores = [f"{mean(f1):.2f} ({min(f1):.2f} to {max(f1):.2f})", f"{mean(forced):.2f}"]
        rows.append([f"{variant.labels:,}", variant.label, duration(mean(seconds)), *scores])
    table = _table(["Labels", "Variant", "CPU time", "F1 (lowest to highest seed)", "`forced_f1`"], rows)
    return f"{table}\n\nOn {figures.hardware}; torch {figures.torch}; seeds {', '.join(map(str, figures.seeds))}."


def claims(asked: Sequence[Claim], figures: ClaimFigures) -> str:
    """Returns the table that says of each claim whether its interval bears it out."""
    rows = []
    for claim in asked:
        gain = figures.gains[claim.name]
        verdict = "Holds" if gain.low > 0 else "The opposite holds" if gain.high < 0 else "Not shown"
        rows.append([claim.text, f"{claim.better.labels:,}", _interval(gain), verdict])
    return _table(["Claim", "Labels", "Gain in F1", "Here"], rows)


OF_ROWS: tuple[Callable[[Measured], str], ...] = (solvers, classifiers, searches, commands)
OF_CLAIMS = (variants, claims)
TABLES = [table.__name__ for table in (*OF_ROWS, *OF_CLAIMS)]


def with_tables(page: str, rows: Sequence[Row], asked: Sequence[Claim], figures: Figures) -> str:
    """Returns the page with its tables written anew. Figures whose recipe has changed since they ran are left out."""
    measured = [(row, measurement) for row in rows if (measurement := figures.current(row))]
    tested = figures.current_claims(asked)
    texts = [table(measured) for table in OF_ROWS]
    texts += [table(asked, tested) if tested else NO_FIGURES for table in OF_CLAIMS]
    for name, text in zip(TABLES, texts, strict=True):
        start = f"<!-- {name} -->"
        place = re.search(rf"{start}\n((?:(?!<!--).)*)<!-- end -->", page, re.DOTALL)
        if place is None:
            raise InputError(f"the page has no `{start}` with an `<!-- end -->` after it.")
        page = f"{page[: place.start(1)]}\n{text}\n\n{page[place.end(1) :]}"
    return page
