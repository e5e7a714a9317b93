"""Writes an export: copies a model, has it converted, fitted and measured, and adds its card and its manifest."""

import os
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from pipeline.export import conversion
from pipeline.export.card import model_card
from pipeline.export.facts import describe_model, describe_outcome, describe_trial, without_path
from pipeline.export.fitting import Dev, fit, fit_precision, new_dev, own_dev
from pipeline.export.focus import count_out_of_focus
from pipeline.export.labelled import Labelled
from pipeline.export.options import DEFAULT_EXPORT, ExportOptions
from pipeline.formatting import counted
from pipeline.notices import notify
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from trainables.core.errors import InputError, printable
from trainables.datasets.sources import SAMPLE
from trainables.inference.answering import load_model, predict_split
from trainables.inference.finishing import measure_cost
from trainables.inference.model_folders import CARD, ONNX_FILE, check_model, write_manifest
from trainables.scoring.confidence import Confidence


def write_export(
    run: Run, trial: TrialRecord, folder: Path, options: ExportOptions = DEFAULT_EXPORT, data: Labelled | None = None
) -> dict[str, Any]:
    """Writes a trial's model into an empty folder with its card and its manifest, and returns what was measured.

    The model is converted as the options ask. With `data`, which it must not have learned, it is fitted on that.
    """
    model = run.existing_model(trial.phase.study, trial.number)
    check_model(model)
    if not run.trial_folder(trial.phase.study, trial.number).checksums.exists():
        load_model(model)  # Otherwise a damaged model would be given good checksums by the export.
    dev = None if data else own_dev(run, trial)
    if options.precision is not None and data is None:
        _check_fits_precision(run, trial, dev)
    conversion.copy_model(model, folder, options)
    prepared = _prepare_on_new_data(folder, options, data) if data else _prepare(folder, options, dev)
    _finish(folder, describe_trial(run, trial) | describe_outcome(run, trial), prepared, options)
    return prepared


def write_download(name: str, model: Path, folder: Path, options: ExportOptions, data: Labelled | None) -> None:
    """Writes a downloaded model as `write_export` does a trial's, with the questions in `data` as its dev."""
    conversion.copy_model(model, folder, options)
    facts: dict[str, Any] = {"download": without_path(name), "scores": {}}
    dev = None
    if data is not None:
        split = data.split
        facts["data"] = _name_of(data) | {"splits": {"dev": split.counts()}}
        dev = Dev(split, predict_split(folder, split, progress=True))
        fit(folder, dev.predictions, dev)
        cost = {} if options.converts else measure_cost(folder, split)
        facts["scores"] = {"dev": Confidence.of(folder).metrics(dev.predictions, split) | cost}
    _finish(folder, facts, _prepare(folder, options, dev), options)


def _name_of(data: Labelled) -> dict[str, Any]:
    return {"name": without_path(data.name), "is_sample": data.name == SAMPLE}


def _check_fits_precision(run: Run, trial: TrialRecord, dev: Dev | None) -> None:
    if dev is None:
        raise InputError(
            f"run '{run.name}' has lost its dev questions or its answers to them, so no precision can be fitted."
        )
    if dev.was_trained_on and not dev.is_cross_validated:
        raise InputError(
            f"{trial.name} was trained on dev too, so dev cannot fit its precision. Name new questions with --data, "
            "or search without --refit."
        )


def _finish(folder: Path, facts: dict[str, Any], prepared: dict[str, Any], options: ExportOptions) -> None:
    """Adds the card, MLflow's files if they are asked for, and last the manifest that lists them all."""
    facts = facts | {"export": describe_model(folder) | prepared}
    (folder / CARD).write_text(model_card(facts), encoding="utf-8", newline="\n")
    if options.mlflow:
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MLflow reads this as it is imported.
        from pipeline.export.mlflow_format import write_mlflow_model

        write_mlflow_model(folder)
    write_manifest(folder, facts)


def _prepare_on_new_data(folder: Path, options: ExportOptions, data: Labelled) -> dict[str, Any]:
    """Does as `_prepare`, with new questions in the place of the run's dev. Their facts go under `new_data`."""
    dev = new_dev(folder, data.name, data.split)
    before = Confidence.of(folder).metrics(dev.predictions, dev.split)["f1"]
    fit(folder, dev.predictions, dev)
    facts = _prepare(folder, options, dev)
    scores, is_held = facts.pop("dev"), dev.least_threshold is not None
    note = " Too few of them lack an answer to show what a lower threshold costs, so it was not lowered." * is_held
    notify(
        f"On {counted(len(dev.split.questions), 'question')} of {printable(data.name)}, F1 was {before:.2f} as it was "
        f"trained, and is {scores['f1']:.2f} as it is exported."
        + (" An answer that it holds back scores 0." if options.precision else note)
    )
    overlap = {"learned": data.learned, "on_learned_contexts": data.on_learned_contexts}
    overlap_and_fit = overlap | {"is_all_checked": not data.unchecked, "holds_threshold": is_held, "f1_before": before}
    return facts | {"new_data": _name_of(data) | {"counts": dev.split.counts(), "scores": scores} | overlap_and_fit}


def _prepare(folder: Path, options: ExportOptions, dev: Dev | None) -> dict[str, Any]:
    """Converts and fits the model in place, as the options ask. Returns what was done and measured, for the card."""
    facts: dict[str, Any] = {"runtime": "onnx-int8" if options.int8 else "onnx" if options.onnx else "torch"}
    networks = conversion.networks_of(folder)
    if all((network / ONNX_FILE).exists() for network in networks):
        from trainables.inference.converting import TORCH_ONLY  # It imports torch.

        # The trial was scored and timed as this int8 graph, so a conversion only has to drop the weights.
        for network, name in product(networks, TORCH_ONLY if options.converts else ()):
            (network / name).unlink(missing_ok=True)
        facts["runtime"], options = "onnx-int8", replace(options, onnx=False, int8=False)
    if options.converts and not options.int8 and dev is None:
        notify("Converting to ONNX.")
        conversion.convert_exactly(folder)
    elif options.converts:
        found, facts["conversion"] = conversion.convert(folder, options.int8, dev)
    if dev is None:
        return facts
    if options.converts or dev.new_data:
        facts["cost"] = measure_cost(folder, dev.split)
    # A model's own answers to questions that it has learned would flatter it.
    if not options.converts or dev.was_trained_on:
        found = dev.predictions
    if options.precision is not None:
        facts["precision"] = fit_precision(folder, found, dev, options.precision)
    if options.converts or options.precision is not None or dev.new_data:
        facts["dev"] = Confidence.of(folder).metrics(found, dev.split)
    is_fitted_on_them = dev.is_cross_validated or not dev.was_trained_on
    if is_fitted_on_them and (figures := Confidence.of(folder).figures(found, dev.split)).is_calibrated:
        facts["calibration_error"] = figures.reliability.error
    if focus := count_out_of_focus(folder, dev.split):
        facts["out_of_focus"] = focus
    return facts
