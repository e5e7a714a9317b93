"""The leaderboard as a saved view of MLflow's runs table, which otherwise hides every metric."""

import json

from pipeline.store.runs import Run
from pipeline.store.trials import STATE_ORDER, TrialRecord
from trainables.core.reports import PRUNE_BY

VIEW = "leaderboard"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
ORDER_TAG = "order"
CURRENT_TAG = "current"
NOTE_TAG = "mlflow.note.content"
METRICS = ("f1", "em", "avna", "forced_f1", "f1_area", "questions")


def describe(run: Run) -> str:
    return f"Spantune at the {run.record.definition.scale} scale, on {run.data_description}"


def saved_view(run: Run) -> str:
    searched = {key: None for phase in run.record.definition.phases.values() for key in phase.space}
    columns = [*(f"metrics.`{name}`" for name in METRICS), "tags.`state`", *(f"params.`{key}`" for key in searched)]
    return json.dumps(
        {
            "selectedColumns": columns,
            "columnOrder": ["attributes.`Run Name`", "runDateAndNestInfo", *columns],
            "searchFilter": f"tags.{CURRENT_TAG} = 'true'",
            "orderByKey": f"tags.`{ORDER_TAG}`",
            "orderByAsc": True,
        }
    )


def order_key(run: Run, trial: TrialRecord) -> str:
    """Sorts as the terminal does, with the last phase first. The table can sort by one column only."""
    phases_after = list(reversed(run.record.definition.phases)).index(trial.phase.name)
    shortfalls = (f"{100 - value:013.9f}" for value in (trial.score or 0, trial.metrics.get(PRUNE_BY, 0)))
    return "-".join([f"{phases_after:02}", str(STATE_ORDER.index(trial.state)), *shortfalls, f"{trial.number:06}"])
