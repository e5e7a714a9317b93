"""Makes a copied model ready to ship: converts it, fits when it answers, and measures it on dev."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.export.options import ExportOptions
from pipeline.formatting import counted
from pipeline.notices import notify
from trainables.core.errors import InputError
from trainables.datasets.examples import Split
from trainables.datasets.sources import SAMPLE, find_source
from trainables.inference.answering import predict_split, threshold_of
from trainables.inference.finishing import measure_cost
from trainables.models.config import ENSEMBLE, MODEL_RECORD, ModelRecord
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


@dataclass(frozen=True)
class Dev:
    """The dev questions that an export is fitted and measured on."""

    split: Split
    predictions: NBestSpans
    """The spans of the model as it was trained."""
    was_trained_on: bool = False


def prepare(folder: Path, options: ExportOptions, dev: Dev | None) -> dict[str, Any]:
    """Converts and fits the model in place, as the options ask. Returns what was done and measured, for the card."""
    facts: dict[str, Any] = {"runtime": "onnx-int8" if options.int8 else "onnx" if options.onnx else "torch"}
    if options.converts and not options.int8 and dev is None:
        _convert_exactly(folder)
    elif options.converts:
        found, facts["conversion"] = _convert(folder, options.int8, dev)
    if dev is None:
        return facts
    if options.converts:
        facts["cost"] = measure_cost(folder, dev.split)
    else:
        found = dev.predictions
    if options.precision is not None:
        facts["precision"] = _fit_precision(folder, found, dev.split, options.precision)
    if options.converts or options.precision is not None:
        facts["dev"] = Confidence.of(folder).metrics(found, dev.split)
    if not dev.was_trained_on and (figures := Confidence.of(folder).figures(found, dev.split)).is_calibrated:
        facts["calibration_error"] = figures.reliability.error
    return facts


def fit(folder: Path, found: NBestSpans, dev: Split) -> None:
    """Fits the model's threshold and its calibration on dev. A model that always answers goes on doing so."""
    record = ModelRecord.read(folder)
    if record.threshold > -NEVER:
        record.with_threshold(found.choices(dev).fit_threshold()).write(folder)
    Calibration.fit(found, dev).write(folder)


def check_convertible(model: Path) -> None:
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
    from trainables.inference.converting import Conversion  # imports torch

    notify("Converting to ONNX.")
    return [Conversion(folder, scratch, examples) for folder in _networks(model)]


def _convert(model: Path, int8: bool, dev: Dev | None) -> tuple[NBestSpans, dict[str, Any]]:
    """Converts every network of the model. Returns its answers afterwards, and what the conversion cost.

    With no dev questions, the bundled sample stands in for them, and nothing is fitted on it.
    """
    split = dev.split if dev else find_source(SAMPLE).read_as_given()["all"]
    before = _f1(model, dev.predictions if dev else predict_split(model, split, progress=True), split)
    with tempfile.TemporaryDirectory(dir=model) as scratch:
        conversions = _convert_exactly(model, Path(scratch), split if int8 else None)
        for share in SHARES_IN_FP32 if int8 else [1.0]:
            for conversion in conversions if int8 else ():
                conversion.quantize(share)
            found = predict_split(model, split, progress=True)
            if dev and not dev.was_trained_on:
                fit(model, found, split)
            after = _f1(model, found, split)
            if before - after <= TOLERATED_LOSS:
                break
    questions = counted(len(split.questions), "dev question" if dev else "sample question")
    kept = f", with the most sensitive {share:.0%} of the layers left in fp32" if int8 and share else ""
    notify(f"On {questions}, F1 was {before:.2f}, and is {after:.2f} in {'int8' if int8 else 'ONNX'}{kept}.")
    return found, {"f1_before": before, "f1_after": after, "share_in_fp32": share}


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
