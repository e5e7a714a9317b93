"""How a run appears in MLflow: its names, tags and metric points, and the saved view of its leaderboard."""

import json
import posixpath
import re
import struct
from collections.abc import Iterable

from mlflow.entities import Metric

from pipeline.formatting import markdown_code, visible, without_passwords
from pipeline.store.record import PhaseDefinition
from pipeline.store.runs import Run
from pipeline.store.trials import Entry, TrialRecord, rank_key
from pipeline.store.winner import BEST_INPUT, FOLD
from pipeline.views.leaderboard import COSTS, SCORES
from search_spaces.schema import Origin
from trainables.core.checksums import fingerprint

RUN_TAG = "spantune.run"
TRIAL_TAG = "spantune.trial"
LONGEST_KEY, LONGEST_VALUE = 240, 5000

VIEW = "leaderboard"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
ORDER_TAG = "order"
CURRENT_TAG = "current"
NOTE_TAG = "mlflow.note.content"
NAME_WIDTH, SCORE_WIDTH = 160, 80
SIGN_BIT, ALL_BITS = 1 << 63, (1 << 64) - 1


def as_key(name: str) -> str:
    """Returns a metric's or parameter's name, changed if MLflow would refuse it and its whole batch with it."""
    is_plain_path = posixpath.normpath(name) == name and name != "." and not name.startswith(("/", ".."))
    if is_plain_path and re.fullmatch(r"[/\w.\- :]+", name) and len(name) <= LONGEST_KEY:
        return name
    near = re.sub(r"[^\w\- :]", "_", name)[:LONGEST_KEY]
    return f"{near}-{fingerprint(name)[:4]}"  # Two names must not become one.


def as_text(value: object) -> str:
    """Returns a value as text for a tag or a parameter. A database refuses a NUL, and bytes that are not UTF-8."""
    return visible(without_passwords(str(value)), keep="\t\n")[:LONGEST_VALUE]


def has_replaced(run: Run, other_id: str | None, tracking_uri: str) -> bool:
    """Tells whether this run took the place of the one with `other_id`, which had the same name.

    That is so if the other run lived in the same home, because it must then have been deleted.
    """
    if not other_id or other_id == run.record.id:
        return False
    return tracking_uri == run.home.tracking_uri or (run.home.path / "artifacts" / other_id).is_dir()


def points_of(entries: Iterable[Entry]) -> list[Metric]:
    """Turns reports into MLflow's points. They bear the study's own times, so that a repeated point is stored once."""
    return [
        Metric(as_key(name), value, millis(entry.time), entry.report.examples)
        for entry in entries
        for name, value in entry.report.metrics.items()
    ]


def points_on_test(run: Run, trial: TrialRecord) -> list[Metric]:
    """Returns the trial's test scores as points named `test_*`. Only a trial that has been the winner has any."""
    scores = run.record.test_scores.get(trial.key, {})
    return [Metric(as_key(f"test_{name}"), value, end_of(trial), trial.examples) for name, value in scores.items()]


def end_of(trial: TrialRecord) -> int:
    """Returns the time of the trial's last report, or else of its start, in milliseconds."""
    return millis(trial.entries[-1].time if trial.entries else trial.started)


def millis(seconds: float) -> int:
    """Converts seconds to the whole milliseconds of MLflow's timestamps."""
    return int(seconds * 1000)


def describe(run: Run) -> str:
    """Returns the first sentence of the experiment's description, in Markdown."""
    data = run.data_description
    if not run.record.is_sample:
        data = data.replace(run.record.data_label, markdown_code(run.record.data_label), 1)
    return without_passwords(f"Spantune at the {run.record.definition.scale} scale, on {data}.")


def leaderboard_page(experiment_id: str) -> str:
    """Returns the part of the UI's address that opens an experiment's leaderboard."""
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"


def saved_view(run: Run) -> str:
    """Returns the leaderboard as a saved view of MLflow's runs table, which otherwise hides every metric."""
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
    """Names a phase's searched settings as they are logged. An ensemble's `weights` become one for each member."""
    if phase.stage != "ensemble" or "weights" not in phase.space:
        return list(phase.space)
    written = phase.options["inputs"]["members"]
    members = sum(Origin.parse(text).best for text in ([written] if isinstance(written, str) else written))
    return [*(key for key in phase.space if key != "weights"), *(f"weights_{n}" for n in range(1, members + 1))]


def order_key(run: Run, trial: TrialRecord) -> str:
    """Returns a tag that sorts trials as the terminal does, because MLflow's table sorts by one column only.

    The last phase comes first. A finalist comes before all phases, and the folds and another run's model after them.
    """
    last_first = list(reversed(run.record.definition.phases))
    outside = 1 + len(last_first) if trial.phase.name in (BEST_INPUT, FOLD) else 0
    place = 1 + last_first.index(trial.phase.name) if trial.phase.name in last_first else outside
    return "-".join([f"{place:02}", *map(_sortable, rank_key(trial))])


def _sortable(number: float) -> str:
    """Encodes a number as text that sorts as the number does, whatever its sign and size."""
    (bits,) = struct.unpack(">Q", struct.pack(">d", number + 0.0))  # The sum turns -0.0 into 0.0.
    return f"{bits ^ (ALL_BITS if bits & SIGN_BIT else SIGN_BIT):016x}"
