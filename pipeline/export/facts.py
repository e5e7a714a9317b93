"""Gathers what is known of an exported model: its data, settings, scores and lineage, without local paths."""

from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from search_spaces.conditions import conditions_of, is_used
from trainables.core.errors import InputError
from trainables.core.registry import BUILT_IN, find_stage
from trainables.core.storage import MODEL_RECORD
from trainables.datasets.examples import Split
from trainables.inference.manifest import ONNX_FILE
from trainables.models.kinds import TRANSFORMERS_SOLVER, ModelRecord


def describe(run: Run, trial: TrialRecord) -> dict[str, Any]:
    """Returns the facts about a trial that go into its card and `export.json`.

    `inputs` holds the same for each trial that this one began from, or only the names if that trial's run is gone.
    """
    definition, label = run.record.definition, run.record.data_label
    return {
        "run": run.name,
        "trial": trial.name,
        "stage": trial.phase.stage,
        "scale": definition.scale,
        "seed": definition.seed,
        "data": {
            "name": _without_path(label),
            "is_sample": run.record.is_sample,
            "fingerprint": definition.data,
            "max_questions": definition.max_questions,
            "splits": run.record.data_counts,
        },
        "examples": trial.examples,
        "searched": trial.phase.searched,
        "settings": _settings_without_paths(trial),
        "telling": _notable_settings(trial),
        "scores": {"dev": trial.metrics, "test": run.record.test_scores.get(trial.key)},
        "inputs": {role: _describe_parent(run, trial, name) for role, name in trial.phase.parents.items()},
    }


def describe_download(name: str, data: tuple[str, Split] | None) -> dict[str, Any]:
    """Returns the facts about a download. `data` is the name and the dev questions that it is fitted on, if any."""
    facts: dict[str, Any] = {"download": _without_path(name), "scores": {}}
    if data is not None:
        label, dev = data
        facts["data"] = {"name": _without_path(label), "is_sample": label == "sample", "splits": {"dev": dev.counts()}}
    return facts


def describe_model(folder: Path) -> dict[str, Any]:
    """Returns the facts that a model's own files give: its size, its answering rule and its base models."""
    from trainables.inference.finishing import megabytes
    from trainables.scoring.calibration import CALIBRATION_RECORD

    record = ModelRecord.read(folder)
    parts = [ModelRecord.read(each.parent) for each in sorted(folder.rglob(MODEL_RECORD))]
    bases = [part.shape.get("hub", {}).get("spantune", {}).get("base_model") for part in parts]
    return {
        "megabytes": megabytes(folder),
        "rule": record.rule,
        "is_calibrated": (folder / CALIBRATION_RECORD).exists(),
        "is_plain_transformers": record.kind == TRANSFORMERS_SOLVER and not (folder / ONNX_FILE).exists(),
        "base_models": list({base["name"]: base for base in bases if base}.values()),
    }


def _without_path(label: str) -> str:
    return label if label.startswith("hf:") else PurePath(label).name or label


def _notable_settings(trial: TrialRecord) -> list[str]:
    """Names the settings that had an effect, and were searched or are not at their stage's defaults."""
    config = trial.config
    if trial.phase.stage not in BUILT_IN:
        return list(config)
    config_type = find_stage(trial.phase.stage).config_type
    defaults = {key: each.default for key, each in config_type.model_fields.items()}
    # A setting with a value for each input is stored as KEY_1, KEY_2 and so on.
    changed = [key for key in config if config[key] != defaults.get(key, defaults.get(key.rpartition("_")[0]))]
    conditions = conditions_of(config_type, {})
    return [key for key in config if (key in trial.params or key in changed) and is_used(key, config, conditions)]


def _settings_without_paths(trial: TrialRecord) -> dict[str, Any]:
    """Returns the trial's settings, with each local path cut to its last part."""
    fetched = find_stage(trial.phase.stage).resources if trial.phase.stage in BUILT_IN else {}

    def is_path(key: str, value: object) -> bool:
        return isinstance(value, str) and value.startswith(("/", "~", ".") if key in fetched else ("/", "~"))

    return {key: PurePath(value).name if is_path(key, value) else value for key, value in trial.config.items()}


def _describe_parent(run: Run, child: TrialRecord, name: str) -> dict[str, Any]:
    from pipeline.store.study import read_phases  # It imports Optuna, and input errors must be quick.

    other_run, _, trial_name = name.rpartition("/")
    with suppress(InputError):
        if owner := run.home.open_run(other_run) if other_run else run:
            for trial in (trial for trials in read_phases(owner).values() for trial in trials):
                # Another run may have been started afresh since, and then the name is a later trial's.
                if trial.name == trial_name and (owner is run or trial.started < child.started):
                    return describe(owner, trial)
    return {"run": other_run or run.name, "trial": trial_name}
