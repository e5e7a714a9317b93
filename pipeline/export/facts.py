"""What is known of an exported model: its data, settings, scores and lineage, with no path of this machine."""

from contextlib import suppress
from pathlib import PurePath
from typing import Any

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from trainables.core.errors import InputError
from trainables.core.registry import BUILT_IN, find_stage


def describe(run: Run, trial: TrialRecord) -> dict[str, Any]:
    """`inputs` holds the same for each trial that this one began from, or only the names if its run is gone."""
    definition, label = run.record.definition, run.record.data_label
    return {
        "run": run.name,
        "trial": trial.name,
        "stage": trial.phase.stage,
        "scale": definition.scale,
        "seed": definition.seed,
        "data": {
            "name": label if label.startswith("hf:") else PurePath(label).name or label,
            "is_sample": run.record.is_sample,
            "fingerprint": definition.data,
            "max_questions": definition.max_questions,
            "splits": run.record.data_counts,
        },
        "examples": trial.examples,
        "searched": trial.phase.searched,
        "settings": _settings(trial),
        "scores": {"dev": trial.metrics, "test": run.record.test_scores.get(trial.key)},
        "inputs": {role: _parent(run, trial, name) for role, name in trial.phase.parents.items()},
    }


def _settings(trial: TrialRecord) -> dict[str, Any]:
    fetched = find_stage(trial.phase.stage).resources if trial.phase.stage in BUILT_IN else {}

    def is_path(key: str, value: object) -> bool:
        return isinstance(value, str) and value.startswith(("/", "~", ".") if key in fetched else ("/", "~"))

    return {key: PurePath(value).name if is_path(key, value) else value for key, value in trial.config.items()}


def _parent(run: Run, child: TrialRecord, name: str) -> dict[str, Any]:
    from pipeline.store.study import read_phases  # imports Optuna, which an input error is spared

    other_run, _, trial_name = name.rpartition("/")
    with suppress(InputError):
        if owner := run.home.open_run(other_run) if other_run else run:
            for trial in (trial for trials in read_phases(owner).values() for trial in trials):
                # Another run may have been started afresh since, and then the name is a later trial's.
                if trial.name == trial_name and (owner is run or trial.started < child.started):
                    return describe(owner, trial)
    return {"run": other_run or run.name, "trial": trial_name}
