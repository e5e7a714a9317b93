"""The leaderboard as terminal tables."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table

from pipeline.display.escaping import visible
from pipeline.display.messages import duration, setting
from pipeline.passwords import without_passwords
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from trainables.reports import is_collapsed

SCORES = ("f1", "em", "avna", "forced_f1", "f1_area")
STYLES = {"running": "cyan", "pruned": "dim", "diverged": "red", "failed": "red"}
UNLIMITED_WIDTH = 10_000
MOST_TRIALS_NAMED = 10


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
    console.print(visible(f"Run '{run.name}', {run.record.definition['scale']} scale, on {run.data_description}"))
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


def trial_notes(trials: Sequence[TrialRecord]) -> Iterable[str]:
    floor = next((trial.metrics["abstain_f1"] for trial in trials if "abstain_f1" in trial.metrics), 0.0)
    if (marked := any(map(_collapsed, trials))) or floor:
        legend = " * marks trials within a point of that, which go by f1_area." if marked else ""
        yield f"Always abstaining scores {floor:.2f} F1.{legend}"
    alike: dict[str, list[int]] = defaultdict(list)
    for trial in trials:
        if trial.error:
            alike[f"{trial.state}: {trial.error.splitlines()[0]}"].append(trial.number)
    for ending, numbers in alike.items():
        named = ", ".join(map(str, sorted(numbers)[:MOST_TRIALS_NAMED]))
        more = f" and {len(numbers) - MOST_TRIALS_NAMED:,} more" if len(numbers) > MOST_TRIALS_NAMED else ""
        yield f"Trial{'s' * (len(numbers) > 1)} {named}{more} {visible(without_passwords(ending))}"


def _table(trials: Sequence[TrialRecord], headers: list[str], rows: Iterable[list[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in ["trial", *headers]:
        table.add_column(header, justify="left" if header == "state" else "right", overflow="fold")
    for trial, cells in zip(trials, rows, strict=True):
        table.add_row(str(trial.number), *cells, style=STYLES.get(trial.state))
    return table


def _collapsed(trial: TrialRecord) -> bool:
    return trial.state == "complete" and trial.phase.rank_by == "f1" and is_collapsed(trial.metrics)


def score_cells(trial: TrialRecord) -> list[str]:
    metrics = trial.metrics
    return [
        trial.state + ("*" if _collapsed(trial) else ""),
        *(f"{metrics[name]:.2f}" if name in metrics else "" for name in SCORES),
        f"{metrics['questions']:.0f}" if "questions" in metrics else "",
        f"{trial.examples / trial.phase.config['examples']:.0%}",
        duration(trial.seconds),
    ]


def param_cells(trial: TrialRecord) -> list[str]:
    return [visible(setting(value)) for value in trial.params.values()]
