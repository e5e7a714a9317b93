"""Writes an export: copies a model, converts it, fits when it answers, measures it on dev and gathers its facts."""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from pipeline.export.card import model_card
from pipeline.export.options import DEFAULT_EXPORT, ExportOptions
from pipeline.formatting import counted
from pipeline.notices import notify, warn
from pipeline.store.overlap import has_learned_dev, scored_on
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from search_spaces.schema import conditions_of, is_used
from trainables.core.cache import CACHE_RECORD
from trainables.core.checksums import files_in
from trainables.core.errors import InputError
from trainables.core.stage import BUILT_IN, find_stage
from trainables.datasets.examples import Split
from trainables.datasets.sources import SAMPLE, find_source
from trainables.inference.answering import DamagedSpans, load_model, predict_split, saved_spans, threshold_of
from trainables.inference.finishing import measure_cost, megabytes
from trainables.inference.model_folders import CARD, ONNX_FILE, check_model, write_manifest
from trainables.models.config import ENSEMBLE, MODEL_RECORD, TRANSFORMERS_SOLVER, ModelRecord
from trainables.scoring.calibration import Calibration
from trainables.scoring.confidence import Confidence
from trainables.scoring.metrics import NEVER
from trainables.scoring.spans import NBestSpans

if TYPE_CHECKING:
    from trainables.inference.converting import Conversion

TOLERATED_LOSS = 1.0
"""The most F1 points that int8 may lose before more layers are left in fp32."""
SHARES_IN_FP32 = (0.0, 0.125, 0.25, 0.5, 0.75, 1.0)
"""The shares of an int8 export's layers to leave in fp32, which are tried in turn until the loss is tolerated."""
MOST_QUESTIONS_TO_CHECK = 500
"""How many questions a conversion is checked on, where the model has saved no answers of its own."""


@dataclass(frozen=True)
class Dev:
    """The dev questions that an export is fitted and measured on."""

    split: Split
    predictions: NBestSpans
    """The spans of the model as it was trained, or of the models behind it if it has learned these questions."""
    was_trained_on: bool = False
    is_cross_validated: bool = False
    """Whether the spans are the held-out answers of the models that were averaged."""


def write_export(run: Run, trial: TrialRecord, folder: Path, options: ExportOptions = DEFAULT_EXPORT) -> None:
    """Writes a trial's model, converted as the options ask, into an empty folder with its card and its manifest."""
    from pipeline.store.winner import as_winner  # These import Optuna, which a download does not need.
    from pipeline.views.winner import winner_note

    model = run.existing_model(trial.phase.study, trial.number)
    check_model(model)
    if not run.trial_folder(trial.phase.study, trial.number).checksums.exists():
        load_model(model)  # Otherwise a damaged model would be given good checksums by the export.
    dev = _dev_of(run, trial)
    if options.precision is not None and dev is None:
        raise InputError(
            f"run '{run.name}' has lost its dev questions or its answers to them, so no precision can be fitted."
        )
    if options.precision is not None and dev is not None and dev.was_trained_on and not dev.is_cross_validated:
        raise InputError(
            f"{trial.name} was trained on dev too, so dev cannot fit its precision. Search without --refit."
        )
    _copy(model, folder, options)
    facts = _describe(run, trial) | {"note": None if trial.phase.is_untrained else winner_note(as_winner(run, trial))}
    _finish(folder, facts, _prepare(folder, options, dev), options)


def write_download(
    name: str, model: Path, folder: Path, options: ExportOptions, data: tuple[str, Split] | None
) -> None:
    """Writes a downloaded model as `write_export` does a trial's, fitted on the dev questions in `data` if any."""
    _copy(model, folder, options)
    facts: dict[str, Any] = {"download": without_path(name), "scores": {}}
    dev = None
    if data is not None:
        label, split = data
        facts["data"] = {"name": without_path(label), "is_sample": label == "sample", "splits": {"dev": split.counts()}}
        dev = Dev(split, predict_split(folder, split, progress=True))
        _fit(folder, dev.predictions, split)
        cost = {} if options.converts else measure_cost(folder, split)
        facts["scores"] = {"dev": Confidence.of(folder).metrics(dev.predictions, split) | cost}
    _finish(folder, facts, _prepare(folder, options, dev), options)


def _dev_of(run: Run, trial: TrialRecord) -> Dev | None:
    """Returns dev and the trial's answers on it, or None if either is lost, which does not stop a plain export."""
    if not run.has_questions:
        return None
    name = scored_on(run, trial)
    try:
        predictions = saved_spans(run.trial_folder(trial.phase.study, trial.number), run.dataset.key_of(name))
    except DamagedSpans as error:
        warn(f"{error}, so nothing is measured or fitted on dev for this export.")
        return None
    if predictions is None:
        return None
    return Dev(run.dataset.split(name), predictions, has_learned_dev(run, trial), name != "dev")


def _copy(model: Path, folder: Path, options: ExportOptions) -> None:
    """Copies a model's files, unless the options ask for a conversion that one of its networks does not allow."""
    if options.converts:
        _check_convertible(model)
    for name, file in files_in(model).items():
        if name != CACHE_RECORD:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # Only the content is copied, as safetensors leaves its files readable by their owner alone.
            shutil.copyfile(file, folder / name)


def _finish(folder: Path, facts: dict[str, Any], prepared: dict[str, Any], options: ExportOptions) -> None:
    """Adds the card, MLflow's files if they are asked for, and last the manifest that lists them all."""
    facts = facts | {"export": _describe_model(folder) | prepared}
    (folder / CARD).write_text(model_card(facts), encoding="utf-8")
    if options.mlflow:
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MLflow reads this as it is imported.
        from pipeline.export.mlflow_format import write_mlflow_model

        write_mlflow_model(folder)
    write_manifest(folder, facts)


def _prepare(folder: Path, options: ExportOptions, dev: Dev | None) -> dict[str, Any]:
    """Converts and fits the model in place, as the options ask. Returns what was done and measured, for the card."""
    facts: dict[str, Any] = {"runtime": "onnx-int8" if options.int8 else "onnx" if options.onnx else "torch"}
    if all((network / ONNX_FILE).exists() for network in _networks(folder)):
        from trainables.inference.converting import TORCH_ONLY  # It imports torch.

        # The trial was scored and timed as this int8 graph, so a conversion only has to drop the weights.
        for network, name in product(_networks(folder), TORCH_ONLY if options.converts else ()):
            (network / name).unlink(missing_ok=True)
        facts["runtime"], options = "onnx-int8", replace(options, onnx=False, int8=False)
    if options.converts and not options.int8 and dev is None:
        _convert_exactly(folder)
    elif options.converts:
        found, facts["conversion"] = _convert(folder, options.int8, dev)
    if dev is None:
        return facts
    if options.converts:
        facts["cost"] = measure_cost(folder, dev.split)
    # A model's own answers to questions that it has learned would flatter it.
    if not options.converts or dev.was_trained_on:
        found = dev.predictions
    if options.precision is not None:
        facts["precision"] = _fit_precision(folder, found, dev.split, options.precision)
    if options.converts or options.precision is not None:
        facts["dev"] = Confidence.of(folder).metrics(found, dev.split)
    is_fitted_on_them = dev.is_cross_validated or not dev.was_trained_on
    if is_fitted_on_them and (figures := Confidence.of(folder).figures(found, dev.split)).is_calibrated:
        facts["calibration_error"] = figures.reliability.error
    return facts


def _fit(folder: Path, found: NBestSpans, dev: Split) -> None:
    """Fits the model's threshold and its calibration on dev. A model that always answers goes on doing so."""
    record = ModelRecord.read(folder)
    if record.threshold > -NEVER:
        record.with_rule(threshold=found.choices(dev).fit_threshold()).write(folder)
    Calibration.fit(found, dev).write(folder)


def _check_convertible(model: Path) -> None:
    """Raises InputError if any network of the model cannot be converted to ONNX."""
    for folder in _networks(model):
        if (kind := ModelRecord.read(folder).kind.name).startswith("bidaf"):
            part = "this model" if folder == model else f"its part {folder.relative_to(model)}"
            raise InputError(
                f"{part} is a {kind}, and BiDAF cannot be converted to ONNX. Export it without --onnx and --int8."
            )


def _networks(model: Path) -> list[Path]:
    folders = sorted(path.parent for path in model.rglob(MODEL_RECORD))
    return [folder for folder in folders if ModelRecord.read(folder).kind != ENSEMBLE]


def _convert_exactly(model: Path, scratch: Path | None = None, examples: Split | None = None) -> list["Conversion"]:
    from trainables.inference.converting import Conversion  # It imports torch.

    notify("Converting to ONNX.")
    return [Conversion(folder, scratch, examples) for folder in _networks(model)]


def _convert(model: Path, int8: bool, dev: Dev | None) -> tuple[NBestSpans, dict[str, Any]]:
    """Converts every network of the model. Returns its answers afterwards, and what the conversion cost.

    With no dev questions, the bundled sample stands in for them, and nothing is fitted on it.
    """
    split = dev.split if dev else find_source(SAMPLE).read_as_given()["all"]
    own = dev.predictions if dev and not dev.was_trained_on else None
    split = split if own else split.cut(MOST_QUESTIONS_TO_CHECK)
    before = _f1(model, own or predict_split(model, split, progress=True), split)
    with tempfile.TemporaryDirectory(dir=model) as scratch:
        conversions = _convert_exactly(model, Path(scratch), split if int8 else None)
        for share in SHARES_IN_FP32 if int8 else [1.0]:
            for conversion in conversions if int8 else ():
                conversion.quantize(share)
            found = predict_split(model, split, progress=True)
            if dev and not dev.was_trained_on:
                _fit(model, found, split)
            after = _f1(model, found, split)
            if before - after <= TOLERATED_LOSS:
                break
    questions = counted(
        len(split.questions), "dev question" if own else "learned question" if dev else "sample question"
    )
    kept = f", with the most sensitive {share:.0%} of the layers left in fp32" if int8 and share else ""
    notify(f"On {questions}, F1 was {before:.2f}, and is {after:.2f} in {'int8' if int8 else 'ONNX'}{kept}.")
    learned = {"on_learned_questions": True} if dev and not own else {}
    return found, {"f1_before": before, "f1_after": after, "share_in_fp32": share, **learned}


def _f1(model: Path, found: NBestSpans, split: Split) -> float:
    return found.metrics(split, threshold_of(model))["f1"]


def _fit_precision(folder: Path, found: NBestSpans, dev: Split, target: float) -> dict[str, Any]:
    """Stores the least confidence at which the model reaches the target precision, and returns its figures."""
    confidence = Confidence.of(folder)
    calibration = confidence.calibration or Calibration.fit(found, dev)
    point = replace(confidence, calibration=calibration).figures(found, dev).curve.point_for(target)
    calibration.model_copy(update={"least_confidence": point.least_confidence}).write(folder)
    low, high = point.interval
    notify(
        f"It answers at a confidence of {point.least_confidence:.3f} or more. That covers {point.coverage:.1%} of the "
        f"dev questions, at a precision of {point.precision:.1%} (95% interval {low:.1%} to {high:.1%})."
    )
    return {"target": target, **point._asdict()}


def _describe(run: Run, trial: TrialRecord) -> dict[str, Any]:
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


def _describe_model(folder: Path) -> dict[str, Any]:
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
    from pipeline.store.study import read_phases  # These import Optuna, which a download does not need.
    from pipeline.store.winner import fold_trials

    other_run, _, trial_name = name.rpartition("/")
    with suppress(InputError):
        if owner := run.home.open_run(other_run) if other_run else run:
            phases = read_phases(owner)
            for trial in (trial for trials in (*phases.values(), fold_trials(owner, phases)) for trial in trials):
                # Another run may have been started afresh since, and then the name is a later trial's.
                if trial.name == trial_name and (owner is run or trial.started < child.started):
                    return _describe(owner, trial)
    return {"run": other_run or run.name, "trial": trial_name}
