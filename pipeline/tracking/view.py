"""How a run appears in MLflow: its names, its tags, and the addresses of its pages."""

import posixpath
import re
import struct

from pipeline.formatting import visible, without_passwords
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, rank_key
from pipeline.store.winner import BEST_INPUT, FOLD
from search_spaces.schema import conditions_of, is_used
from trainables.core.checksums import fingerprint
from trainables.core.settings import StageConfig
from trainables.core.stage import BUILT_IN, find_stage

RUN_TAG = "spantune.run"
TRIAL_TAG = "spantune.trial"
WINNER_TAG = "spantune.winner"
"""The experiment's tag that holds the id of the winner's MLflow run."""
LONGEST_KEY, LONGEST_VALUE = 240, 5000

VIEW = "leaderboard"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
ORDER_TAG = "order"
CURRENT_TAG = "current"
NOTE_TAG, COLOUR_TAG = "mlflow.note.content", "mlflow.runColor"
REPORT = "report.html"
STATE_COLOURS = {"pruned": "#b4bcc8", "diverged": "#cf3440", "failed": "#cf3440"}
OTHER_COLOURS = ("#1d5bd6", "#17804a", "#8a4fd3", "#0d9aa8", "#c79a10", "#12337a", "#6aa832", "#5aa9f0")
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


def settings_with_effect(run: Run, trial: TrialRecord) -> dict[str, str]:
    """Returns the settings that have an effect in a trial, as MLflow's parameters."""
    info, config = trial.phase, trial.config
    defined = run.record.definition.phases.get(info.name)
    # A user's own stage is code, which the mirror does not run.
    config_type = find_stage(info.stage).config_type if info.stage in BUILT_IN else StageConfig
    conditions = conditions_of(config_type, defined.options.get("conditions", {}) if defined else {})
    return {
        as_key(key): as_text(value)
        for key, value in config.items()
        if key in trial.params or (key not in info.searched and is_used(key, config, conditions))
    }


def colour_of(trial: TrialRecord) -> str:
    """Returns the colour of a trial's dot and curves. MLflow's own choice could be the red that marks a crash."""
    other = OTHER_COLOURS[(trial.number + sum(trial.phase.name.encode())) % len(OTHER_COLOURS)]
    return STATE_COLOURS.get(trial.state, other)


def end_of(trial: TrialRecord) -> int:
    """Returns the time of the trial's last report, or else of its start, in milliseconds."""
    return millis(trial.entries[-1].time if trial.entries else trial.started)


def millis(seconds: float) -> int:
    """Converts seconds to the whole milliseconds of MLflow's timestamps."""
    return int(seconds * 1000)


def trials_page(experiment_id: str) -> str:
    """Returns the part of the UI's address that opens an experiment's table as the browser last had it."""
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning"


def leaderboard_page(experiment_id: str) -> str:
    """Returns the part of the UI's address that opens an experiment's table in its saved view."""
    return f"{trials_page(experiment_id)}&viewStateShareKey={VIEW}"


def report_page(experiment_id: str, search_run_id: str) -> str:
    """Returns the part of the UI's address that opens the report which MLflow stores."""
    return f"#/experiments/{experiment_id}/runs/{search_run_id}/artifacts/{REPORT}"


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
