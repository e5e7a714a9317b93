"""The front of F1 against latency as a table, and a student's shape in words."""

from collections.abc import Sequence

from pipeline.formatting import counted, visible
from pipeline.store.front import name_of
from pipeline.store.trials import TrialRecord
from pipeline.views.leaderboard import COSTS, SCORES, Column, metric_text

FRONT_TITLE = "The front of F1 against latency"
FRONT_NOTE = "No faster model matches the dev F1 of one of these. `export --max-latency MS` picks from them."


def front_columns(front: Sequence[TrialRecord]) -> list[Column]:
    """Returns the columns of the front's table, with a row for each of its trials."""
    models = [student_shape(trial) if trial.phase.parents else visible(name_of(trial)) for trial in front]
    metrics = (
        Column(name, [metric_text(name, each.metrics[name]) for each in front]) for name in (*SCORES[:3], *COSTS)
    )
    return [Column("trial", [trial.name for trial in front]), Column("model", models), *metrics]


def student_shape(student: TrialRecord) -> str:
    """Says what a student has kept: its layers, heads, neurons and vocabulary, and how much it reads."""
    parts = [counted(round(student.metrics[f"kept_{x}s"]), x) for x in ("layer", "head", "neuron")]
    parts.append(f"a vocabulary of {round(student.metrics['kept_pieces']):,}")
    if pruning := round(student.metrics["kept_layers"] - student.metrics["kept_whole_layers"]):
        parts[0] += f" ({pruning} with token pruning)"
    focus = student.metrics.get("kept_tokens")
    return ", ".join([*parts, f"up to {counted(round(focus), 'token')} of context"] if focus else parts)
