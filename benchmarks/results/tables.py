"""Writes the tables of a page from the data file. Each lies between `<!-- NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable, Sequence

from benchmarks.claims import Claim
from benchmarks.results.figures import ClaimFigures, Figures, Gain, Measurement
from benchmarks.results.rows import Row
from pipeline.formatting import duration
from trainables.core.errors import InputError

Measured = Sequence[tuple[Row, Measurement]]
NO_FIGURES = "Not measured."
FIGURES = ("F1", "Unfitted F1", "EM", "AvNA", "Gain", "Time", "Memory")


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if rows else NO_FIGURES


def _figures(measurement: Measurement) -> list[str]:
    """Returns the cells under `FIGURES`."""
    scores = [f"{measurement.metrics[key]:.2f}" for key in ("f1", "f1_unfitted", "em", "avna")]
    no_gain = "Trial 0 won" if measurement.trials > 1 else ""
    gain = no_gain if measurement.gain is None else f"{measurement.gain:+.2f}"
    return [*scores, gain, duration(measurement.seconds), f"{measurement.gigabytes:.1f} GB"]


def _interval(gain: Gain) -> str:
    return f"{gain.gain:+.2f} ({gain.low:.2f} to {gain.high:.2f})"


def _label(row: Row, measurement: Measurement) -> str:
    """Returns the row's label, with the device and precision if the score depends on their speed."""
    return f"{row.label} ({measurement.device})" if row.hours else row.label


def papers(measured: Measured) -> str:
    """Returns the table of the papers' systems, with each paper's score beside ours."""
    rows = []
    for row, each in measured:
        accuracy = f" (ours: {each.metrics['accuracy']:.0f}%)" if row.solver else ""
        if row.paper:
            rows.append([row.label, row.paper + accuracy, *_figures(each)])
    return _table(["System", "The paper's F1", *FIGURES], rows)


def searches(measured: Measured) -> str:
    """Returns the table of the searches that match no system of the papers."""
    rows = [[_label(row, each), *_figures(each)] for row, each in measured if not row.paper]
    return _table(["Search", *FIGURES], rows)


def commands(measured: Measured) -> str:
    """Returns a code block with each row's command, grouped by hardware and seed."""
    by_setup: dict[str, list[str]] = {}
    for _, each in measured:
        setup = f"{each.hardware}; {each.device}; torch {each.torch}; seed {each.seed}"
        by_setup.setdefault(setup, []).append(each.command)
    lines = [line for setup, each in by_setup.items() for line in (f"# {setup}", *each)]
    return "\n".join(["```sh", *lines, "```"]) if lines else NO_FIGURES


def claims(asked: Sequence[Claim], figures: ClaimFigures) -> str:
    """Returns the table that says of each claim whether its interval bears it out."""
    rows = []
    for claim in asked:
        gain = figures.gains[claim.name]
        verdict = "Holds" if gain.low > 0 else "The opposite holds" if gain.high < 0 else "Not shown"
        rows.append([claim.text, f"{claim.better.labels:,}", _interval(gain), verdict])
    table = _table(["Claim", "Labels", "Gain in F1", "Here"], rows)
    return f"{table}\n\nOn {figures.hardware}; torch {figures.torch}; seeds {', '.join(map(str, figures.seeds))}."


OF_ROWS: tuple[Callable[[Measured], str], ...] = (papers, searches, commands)
TABLES = [table.__name__ for table in (*OF_ROWS, claims)]


def with_tables(page: str, rows: Sequence[Row], asked: Sequence[Claim], figures: Figures) -> str:
    """Returns the page with its tables written anew. Figures whose recipe has changed since they ran are left out."""
    measured = [(row, measurement) for row in rows if (measurement := figures.current(row))]
    tested = figures.current_claims(asked)
    texts = [table(measured) for table in OF_ROWS]
    texts.append(claims(asked, tested) if tested else NO_FIGURES)
    for name, text in zip(TABLES, texts, strict=True):
        start = f"<!-- {name} -->"
        place = re.search(rf"{start}\n((?:(?!<!--).)*)<!-- end -->", page, re.DOTALL)
        if place is None:
            raise InputError(f"the page has no `{start}` with an `<!-- end -->` after it.")
        page = f"{page[: place.start(1)]}\n{text}\n\n{page[place.end(1) :]}"
    return page
