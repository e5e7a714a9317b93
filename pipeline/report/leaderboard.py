"""A phase's trials as a table, with the same cells as in the terminal."""

from itertools import islice

from pipeline.formatting import counted
from pipeline.report.panels import Panel, Row, Table, clipped
from pipeline.report.results import PhaseResults
from pipeline.views.leaderboard import describe_ranking, result_columns, setting_columns, trial_notes

ROWS_UNFOLDED, MOST_ROWS = 10, 300
MOST_NOTES, LONGEST_NOTE = 6, 300


def leaderboard(phase: PhaseResults) -> Panel:
    if not phase.trials:
        return Panel(phase.name, None, "This phase has not begun.")
    info = phase.trials[0].phase
    shown = [trial for place, trial in enumerate(phase.trials) if place < MOST_ROWS or trial.number == 0]
    columns = result_columns(shown) + setting_columns(shown)
    rows = [
        Row(
            [str(trial.number), *(column.cells[place] for column in columns)],
            phase.role(trial),
            is_folded=place >= ROWS_UNFOLDED and trial.number != 0,
        )
        for place, trial in enumerate(shown)
    ]
    parents = f", from {' + '.join(info.parents.values())}" if info.parents else ""
    notes = [f"Ranked by {describe_ranking(info)}{parents}."]
    if info.stage == "pretrain":
        notes.append("The scores are the probe's: a short finetune of a copy, the same for every trial.")
    if len(rows) < len(phase.trials):
        notes.append(f"The best {MOST_ROWS} of {len(phase.trials):,}, and trial 0: the leaderboard command has all.")
    remarks = iter(trial_notes(phase.trials))
    notes += (clipped(note, LONGEST_NOTE) for note in islice(remarks, MOST_NOTES))
    if more := sum(1 for _ in remarks):
        notes.append(f"And {counted(more, 'other error')}.")
    headers = ["trial", *(column.name for column in columns)]
    return Panel(phase.name, Table(headers, rows, word_columns=(0, 1)), "\n".join(notes), is_wide=True)
