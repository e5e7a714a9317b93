"""Measures the rows that the data file lacks, and writes the page's tables from that file after each.

The same command goes on with the next row. With no --data it only writes the tables.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from benchmarks.claims import CLAIMS, Claim
from benchmarks.results.figures import Figures
from benchmarks.results.measuring import Bench
from benchmarks.results.rows import ROWS, Row
from benchmarks.results.tables import with_tables
from pipeline.cli.terminal import run_guarded, say, timed
from pipeline.formatting import duration
from trainables.core.errors import InputError
from trainables.core.files import user_path
from trainables.core.storage import atomic_write

PAGE = Path(__file__).resolve().parents[2] / "docs" / "results.md"
ALL_CLAIMS = "claims"
"""To `--row`, the claims are one more row."""


def parse(arguments: Sequence[str] | None, rows: Sequence[Row]) -> argparse.Namespace:
    """Parses the command line, in which `--row` may name any of these rows."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    parser.add_argument("--data", help="a folder with SQuAD's train and dev files")
    parser.add_argument("--vectors", type=user_path, metavar="FILE", help="the GloVe file, for BiDAF's rows")
    names = [*(row.name for row in rows), ALL_CLAIMS]
    parser.add_argument("--row", action="append", choices=names, help="measure only these, even if the file has them")
    parser.add_argument("--page", type=user_path, default=PAGE, help="its data file lies beside it, ending in .json")
    work = Path("spantune-runs") / "results"
    parser.add_argument("--work", type=user_path, default=work, metavar="DIR", help=f"the runs (default: {work})")
    options = parser.parse_args(arguments)
    if options.row and not options.data:
        parser.error("--row needs --data")
    return options


def rows_to_measure(rows: Sequence[Row], named: Sequence[str] | None, figures: Figures, bench: Bench) -> list[Row]:
    """Returns the named rows, or else those without current figures, and any solver that they need.

    A classifier's gain is over the solver in the table, so that very model must be at hand.
    """
    wanted = {row for row in rows if (row.name in named if named else not figures.current(row))}
    solvers = {row.solver for row in wanted if row.solver}
    wanted |= {solver for solver in solvers if not (figures.current(solver) and bench.has_model(solver))}
    return [row for row in rows if row in wanted]


def write_tables(page: Path, rows: Sequence[Row], claims: Sequence[Claim], figures: Figures) -> None:
    """Rewrites the page's tables from the figures."""
    text = with_tables(page.read_text(encoding="utf-8"), rows, claims, figures)
    with atomic_write(page) as draft:
        draft.write_text(text, encoding="utf-8")


def measure(options: argparse.Namespace, rows: Sequence[Row], claims: Sequence[Claim]) -> None:
    """Measures the pending rows and then the claims, and saves the data file and the page after each."""
    file = options.page.with_suffix(".json")
    figures, bench = Figures.open(file), Bench(options.data, str(options.vectors), options.work.absolute())
    write_tables(options.page, rows, claims, figures)  # first, so that a faulty page costs no training
    pending = rows_to_measure(rows, options.row, figures, bench) if options.data else []
    if not options.vectors and (names := [row.name for row in pending if row.vector_keys]):
        raise InputError(f"--vectors must name the GloVe file, for {', '.join(names)}.")
    for row in pending:
        say(timed(f"{row.command_line}; see {bench.log(row)}"))
        measurement = figures.rows[row.name] = bench.measure(row)
        for gate in (each for each in rows if each.solver == row):
            figures.rows.pop(gate.name, None)
        figures.save(file)
        write_tables(options.page, rows, claims, figures)
        say(timed(f"{row.name}: {measurement.metrics['f1']:.2f} F1 in {duration(measurement.seconds)}"))
    if options.data and claims and (ALL_CLAIMS in options.row if options.row else not figures.current_claims(claims)):
        say(timed(f"Testing {len(claims)} claims."))
        figures.claims = bench.measure_claims(claims)
        figures.save(file)
        write_tables(options.page, rows, claims, figures)
    missing = [row.name for row in rows if not figures.current(row)]
    missing += [ALL_CLAIMS] if claims and not figures.current_claims(claims) else []
    print(f"Not measured: {', '.join(missing)}." if missing else "Every row is measured.")


def main(arguments: Sequence[str] | None = None, rows: Sequence[Row] = ROWS, claims: Sequence[Claim] = CLAIMS) -> int:
    """Runs the benchmark from the command line under a lock on its folder, and returns the exit status."""
    options = parse(arguments, rows)

    def work() -> None:
        options.work.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(options.work / ".lock", timeout=0):
                measure(options, rows, claims)
        except Timeout as error:
            raise InputError(f"another benchmark is working in {options.work}. Wait for it to end.") from error

    status, message = run_guarded(work)
    if message:
        say(f"error: {message}" if status <= 2 else f"{message} The same command goes on with the rows not done.")
    return status


if __name__ == "__main__":
    sys.exit(main())
