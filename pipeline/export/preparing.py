"""Makes a copied model ready to ship: converts it, fits when it answers, and measures it on dev."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pipeline.export.options import ExportOptions
from pipeline.formatting import counted
from pipeline.notices import notify
from trainables.core.errors import InputError
from trainables.core.storage import MODEL_RECORD
from trainables.datasets.examples import Split
from trainables.inference.answering import load_model
from trainables.inference.confidence import Confidence
from trainables.inference.finishing import measure_cost
from trainables.inference.progress import showing_progress
from trainables.models.kinds import ENSEMBLE, ModelRecord
from trainables.scoring.calibration import Calibration
from trainables.scoring.predictions import Predictions

TOLERATED_LOSS = 1.0
"""In F1 points."""


@dataclass(frozen=True)
class Dev:
    split: Split
    predictions: Predictions
    """Those of the model as it was trained."""
    was_trained_on: bool = False


def prepare(folder: Path, options: ExportOptions, dev: Dev | None) -> dict[str, Any]:
    """Changes the model in place. Returns what was done and measured, for the card."""
    facts: dict[str, Any] = {"runtime": "onnx-int8" if options.int8 else "onnx" if options.onnx else "torch"}
    if options.converts:
        _convert(folder, options.int8)
    if dev is None:
        if options.int8:
            notify("warning: with no dev questions, what int8 lost is not measured, and the threshold is not refitted.")
        return facts
    found = dev.predictions
    if options.converts:
        before, found = Confidence.of(folder).metrics(found, dev.split)["f1"], predictions_on(folder, dev.split)
        if not dev.was_trained_on:
            fit(folder, found, dev.split)
        after = Confidence.of(folder).metrics(found, dev.split)["f1"]
        facts |= {"conversion": {"f1_before": before, "f1_after": after}, "cost": measure_cost(folder, dev.split)}
        _tell_loss(before, after, len(dev.split.questions), options.int8)
    if options.precision is not None:
        facts["precision"] = _fit_precision(folder, found, dev.split, options.precision)
    if options.converts or options.precision is not None:
        facts["dev"] = Confidence.of(folder).metrics(found, dev.split)
    if not dev.was_trained_on and (figures := Confidence.of(folder).figures(found, dev.split)).is_calibrated:
        facts["calibration_error"] = figures.reliability.error
    return facts


def predictions_on(folder: Path, split: Split) -> Predictions:
    with showing_progress(len(split.questions)) as advance:
        return load_model(folder).answer(split, advance).predictions


def fit(folder: Path, found: Predictions, dev: Split) -> None:
    """Gives the model the threshold with the best F1 on dev, and its calibration."""
    record, choices = ModelRecord.read(folder), found.choices(dev)
    replace(record, rule={**(record.rule or {}), "threshold": choices.fit_threshold()}).write(folder)
    Calibration.fit(found, choices).write(folder)


def check_convertible(model: Path) -> None:
    for folder in _networks(model):
        if (kind := ModelRecord.read(folder).kind.name).startswith("bidaf"):
            part = "this model" if folder == model else f"its part {folder.relative_to(model)}"
            raise InputError(
                f"{part} is a {kind}, and BiDAF cannot be converted to ONNX. Export it without --onnx and --int8."
            )


def _networks(model: Path) -> list[Path]:
    folders = sorted(path.parent for path in model.rglob(MODEL_RECORD))
    return [folder for folder in folders if ModelRecord.read(folder).kind != ENSEMBLE]


def _convert(model: Path, int8: bool) -> None:
    from trainables.inference.converting import convert  # imports torch

    notify("Converting to ONNX.")
    for folder in _networks(model):
        convert(folder, int8)


def _tell_loss(before: float, after: float, questions: int, int8: bool) -> None:
    scores = f"On {counted(questions, 'dev question')}, F1 was {before:.2f}, and is {after:.2f}"
    if int8 and before - after > TOLERATED_LOSS:
        notify(f"warning: int8 lost {before - after:.2f} points. {scores}. --onnx alone does not quantise.")
    else:
        notify(f"{scores} in {'int8' if int8 else 'ONNX'}.")


def _fit_precision(folder: Path, found: Predictions, dev: Split, target: float) -> dict[str, Any]:
    confidence = Confidence.of(folder)
    calibration = confidence.calibration or Calibration.fit(found, found.choices(dev))
    point = replace(confidence, calibration=calibration).figures(found, dev).curve.point_for(target)
    replace(calibration, least_confidence=point.least_confidence).write(folder)
    low, high = point.interval
    notify(
        f"It answers at a confidence of {point.least_confidence:.3f} or more. That covers {point.coverage:.1%} of the "
        f"dev questions, at a precision of {point.precision:.1%} (95% interval {low:.1%} to {high:.1%})."
    )
    return {"target": target, **point._asdict(), "interval": [low, high]}
