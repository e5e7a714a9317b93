"""The leaderboard as a saved view of MLflow's runs table, which otherwise hides every metric."""

import json
import re
import struct

from pipeline.formatting import markdown_code, without_passwords
from pipeline.store.definition import PhaseDefinition
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, rank_key
from pipeline.store.winner import BEST_INPUT
from pipeline.tracking.names import as_key
from pipeline.views.leaderboard import COSTS, SCORES
from search_spaces.inputs import Origin

VIEW = "leaderboard"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
ORDER_TAG = "order"
CURRENT_TAG = "current"
NOTE_TAG = "mlflow.note.content"
NAME_WIDTH, SCORE_WIDTH = 160, 80
SIGN_BIT, ALL_BITS = 1 << 63, (1 << 64) - 1


def describe(run: Run) -> str:
    """The start of the experiment's description, which is Markdown."""
    data = run.data_description
    if not run.record.is_sample:
        data = data.replace(run.record.data_label, markdown_code(run.record.data_label), 1)
    return without_passwords(f"Spantune at the {run.record.definition.scale} scale, on {data}.")


def leaderboard_page(experiment_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"


def saved_view(run: Run) -> str:
    phases = list(reversed(run.record.definition.phases.values()))
    chosen = [re.sub(":(min|max)$", "", metric) for phase in phases if (metric := phase.options.get("metric"))]
    metrics = dict.fromkeys([*SCORES[:3], *chosen, *SCORES[3:], "questions", *COSTS])
    searched = dict.fromkeys(key for phase in phases for key in _parameters(phase))
    columns = [
        *(f"metrics.`{as_key(name)}`" for name in metrics),
        "tags.`state`",
        *(f"params.`{as_key(key)}`" for key in searched),
    ]
    return json.dumps(
        {
            "selectedColumns": columns,
            "columnOrder": ["attributes.`Run Name`", "runDateAndNestInfo", *columns],
            "columnWidths": {
                "attributes.`Run Name`": NAME_WIDTH,
                **{f"metrics.`{n}`": SCORE_WIDTH for n in SCORES[:3]},
            },
            "searchFilter": f"tags.{CURRENT_TAG} = 'true'",
            "orderByKey": f"tags.`{ORDER_TAG}`",
            "orderByAsc": True,
        }
    )


def _parameters(phase: PhaseDefinition) -> list[str]:
    """The searched settings as they are logged. An ensemble's `weights` are one parameter for each member."""
    if phase.stage != "ensemble" or "weights" not in phase.space:
        return list(phase.space)
    written = phase.options["inputs"]["members"]
    members = sum(Origin.parse(text).best for text in ([written] if isinstance(written, str) else written))
    return [*(key for key in phase.space if key != "weights"), *(f"weights_{n}" for n in range(1, members + 1))]


def order_key(run: Run, trial: TrialRecord) -> str:
    """Sorts as the terminal does, with the last phase first. The table can sort by one column only.

    A refit or an ensemble that follows the phases comes before them all, and another run's model after.
    """
    last_first = list(reversed(run.record.definition.phases))
    outside = 1 + len(last_first) if trial.phase.name == BEST_INPUT else 0
    place = 1 + last_first.index(trial.phase.name) if trial.phase.name in last_first else outside
    return "-".join([f"{place:02}", *map(_sortable, rank_key(trial))])


def _sortable(number: float) -> str:
    """Text that sorts as the number does, whatever its sign and size."""
    (bits,) = struct.unpack(">Q", struct.pack(">d", number + 0.0))  # the sum turns -0.0 into 0.0
    return f"{bits ^ (ALL_BITS if bits & SIGN_BIT else SIGN_BIT):016x}"
