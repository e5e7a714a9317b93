"""The leaderboard as terminal tables."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table

from pipeline.formatting import visible
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from pipeline.views.leaderboard import SCORES, param_cells, score_cells, trial_notes

STYLES = {"running": "cyan", "pruned": "dim", "diverged": "red", "failed": "red"}
UNLIMITED_WIDTH = 10_000


def make_console(stderr: bool = False) -> Console:
    """Users' text is never read as markup, and nothing is cut short in a file or a pipe."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else UNLIMITED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def trial_tables(trials: Sequence[TrialRecord], console: Console) -> list[Table]:
    """One table if it fits the terminal, or else the scores and the parameters apart."""
    searched = [visible(key).replace("_", "\n") for key in trials[0].phase.searched]
    scores = ["state", *(name.replace("_", "\n") for name in SCORES), "dev\nsize", "done", "time"]
    whole = _table(trials, scores + searched, (score_cells(t) + param_cells(t) for t in trials))
    unlimited = console.options.update_width(UNLIMITED_WIDTH)
    if not searched or Measurement.get(console, unlimited, whole).maximum <= console.width:
        return [whole]
    return [
        _table(trials, scores, map(score_cells, trials)),
        _table(trials, searched, map(param_cells, trials)),
    ]


def print_leaderboard(run: Run, phases: Mapping[str, Sequence[TrialRecord]]) -> None:
    console = make_console()
    console.print(visible(f"Run '{run.name}', {run.record.definition.scale} scale, on {run.data_description}"))
    for name, trials in phases.items():
        if not trials:
            continue
        info = trials[0].phase
        parents = f", from {' + '.join(info.parents.values())}" if info.parents else ""
        console.print("\n" + visible(f"{name}{parents}: ranked by {info.rank_by}"), style="bold")
        for table in trial_tables(trials, console):
            console.print(table)
        for note in trial_notes(trials):
            console.print(note)


def _table(trials: Sequence[TrialRecord], headers: list[str], rows: Iterable[list[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in ["trial", *headers]:
        table.add_column(header, justify="left" if header == "state" else "right", overflow="fold")
    for trial, cells in zip(trials, rows, strict=True):
        table.add_row(str(trial.number), *cells, style=STYLES.get(trial.state))
    return table
