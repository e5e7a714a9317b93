"""Gathers what an export's card and `export.json` say of the trial, of its run's verdict and of the model."""

from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from pipeline.formatting import markdown_code
from pipeline.store.overlap import find_parent
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from search_spaces.schema import conditions_of, is_used
from trainables.core.stage import BUILT_IN, find_stage
from trainables.inference.finishing import megabytes
from trainables.models.config import MODEL_RECORD, TRANSFORMERS_SOLVER, ModelRecord
from trainables.scoring.calibration import Calibration


def describe_trial(run: Run, trial: TrialRecord) -> dict[str, Any]:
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
            "name": without_path(label),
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


def describe_outcome(run: Run, trial: TrialRecord) -> dict[str, Any]:
    """Returns a `note` on what kind of winner the trial is, and the run's `verdict` if that is current."""
    from pipeline.store.study import read_phases  # These import Optuna, which a download does not need.
    from pipeline.store.winner import as_winner, current_verdict, run_winner
    from pipeline.views.verdict import word_verdict
    from pipeline.views.winner import winner_note

    phases, note = read_phases(run), None if trial.phase.is_untrained else winner_note(as_winner(run, trial))
    if note and (teacher := trial.config.get("teacher")):
        note = note.replace(teacher, _model_name(teacher))
    verdict, winner = current_verdict(run, phases), run_winner(run, phases)
    if verdict is None or winner is None:
        return {"note": note}
    verdict = verdict.model_copy(deep=True)
    rivals = (verdict.speed.teacher, verdict.speed.download) if verdict.speed else ()
    for rival in filter(None, (*verdict.starts.values(), *rivals)):
        rival.model = _model_name(rival.model)
    wording = word_verdict(replace(run, record=run.record.model_copy(update={"verdict": verdict})), phases)
    if wording is None:
        return {"note": note}
    lost_to = [each.model for each in verdict.starts.values() if each.split == "test" and each.gain < 0]
    whose = {"winner": winner.name, "is_of_this_model": winner.key == trial.key}
    return {
        "note": note,
        "verdict": wording._asdict() | whose | {"lost_on_test_to": [] if verdict.has_start_won else lost_to},
    }


def _model_name(name: str) -> str:
    """Formats the name that the user gave a model for the card, without any local path."""
    return markdown_code(without_path(name) if name.startswith(("/", "~", ".")) else name)


def describe_model(folder: Path) -> dict[str, Any]:
    """Returns the facts that a model's own files give: its size, its answering rule and its base models."""
    record = ModelRecord.read(folder)
    parts = [ModelRecord.read(each.parent) for each in sorted(folder.rglob(MODEL_RECORD))]
    bases = [part.shape.get("hub", {}).get("spantune", {}).get("base_model") for part in parts]
    return {
        "megabytes": megabytes(folder),
        "rule": record.rule,
        "is_calibrated": (folder / Calibration.file_name).exists(),
        "is_plain_transformers": record.kind == TRANSFORMERS_SOLVER and (folder / "config.json").exists(),
        "base_models": list({base["name"]: base for base in bases if base}.values()),
    }


def without_path(label: str) -> str:
    """Cuts the label of local data or of a local model to its last part. A name on the hub stays whole."""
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
    if parent := find_parent(run, child, name):
        return describe_trial(*parent)
    other_run, _, trial_name = name.rpartition("/")
    return {"run": other_run or run.name, "trial": trial_name}
