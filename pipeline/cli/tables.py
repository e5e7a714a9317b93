"""The leaderboard as terminal tables."""

import re
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from pipeline.formatting import visible
from pipeline.store.front import front_of
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, Trials
from pipeline.views.front import FRONT_NOTE, FRONT_TITLE, front_columns
from pipeline.views.leaderboard import SCORES, Column, define, state_of
from pipeline.views.trial_table import PLACE, TrialTable, trial_tables

STYLES = {"running": "cyan", "paused": "dim cyan", "pruned": "dim", "diverged": "red", "failed": "red"}
UNLIMITED_WIDTH = 10_000
GAP = 2
"""The number of spaces between two columns."""


def make_console(stderr: bool = False) -> Console:
    """Returns a console that reads no markup in users' text, and cuts nothing short in a file or a pipe."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else UNLIMITED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def laid_out(board: TrialTable, width: int) -> list[Table]:
    """Lays the trials out as one table if that fits the width.

    Otherwise the results come first and then the settings, in as many tables as it takes to keep every word whole.
    """
    trials = board.rows
    results, searched, room = board.result_columns(trials), board.setting_columns(trials), width - len("trial")
    if _width(results + searched) <= room:
        return [_table(trials, results + searched)]
    parts: list[list[Column]] = []
    for columns in (results, searched):
        parts.append([])
        for column in columns:
            if _width([*parts[-1], column]) > room:
                parts.append([])
            parts[-1].append(column)
    return [_table(trials, part) for part in parts if part]


def live_table(board: TrialTable, trials: Sequence[TrialRecord], width: int) -> Table:
    """Returns one table of these trials that fits the width, for a search under way.

    The main scores get room first, then the settings, then the other results.
    """
    results, searched, room = board.result_columns(trials), board.setting_columns(trials), width - len("trial")
    main = {"state", "done", board.phase.rank_by, *SCORES[:3]}
    main |= {column.name for column in results if column.name.startswith("early ") and column.name != PLACE}
    kept: list[Column] = []
    for column in [*(c for c in results if c.name in main), *searched, *(c for c in results if c.name not in main)]:
        if _width([*kept, column]) <= room:
            kept.append(column)
    return _table(trials, [column for column in results + searched if column in kept])


def print_leaderboard(run: Run, phases: Trials) -> None:
    """Prints each phase's trials, best first, and then what the metrics mean."""
    console, boards = make_console(), trial_tables(run, phases)
    console.print(visible(f"Run '{run.name}', {run.record.definition.scale} scale, on {run.data_description}"))
    for board in boards:
        console.print("\n" + visible(f"{board.title}: {board.basis}"), style="bold")
        for table in laid_out(board, console.width):
            console.print(table)
        for error in board.errors():
            console.print(error)
        for line in board.explanations():
            console.print(line, style="dim")
    if front := front_of(phases):
        table, columns = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), front_columns(front)
        for at, column in enumerate(columns):
            table.add_column(column.name, justify="left" if at < 2 else "right", overflow="fold")
        for cells in zip(*(column.cells for column in columns), strict=True):
            table.add_row(*cells)
        console.print("\n" + FRONT_TITLE, style="bold")
        console.print(table)
        console.print(FRONT_NOTE)
    if meanings := define({name for board in boards for trial in board.trials for name in trial.metrics}):
        console.print("\n" + meanings, style="dim")


def _header(column: Column) -> str:
    return re.sub(r"_|(?<=^early) |(?<=^test) ", "\n", visible(column.name))


def _width(columns: Iterable[Column]) -> int:
    return sum(GAP + max(map(cell_len, [*_header(column).split("\n"), *column.cells])) for column in columns)


def _table(trials: Sequence[TrialRecord], columns: Sequence[Column]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in ["trial", *map(_header, columns)]:
        table.add_column(header, justify="left" if header == "state" else "right", overflow="fold")
    for trial, *cells in zip(trials, *(column.cells for column in columns), strict=True):
        table.add_row(str(trial.number), *cells, style=STYLES.get(state_of(trial)))
    return table
