"""Copies a model for export, and converts the copy to ONNX at no more than a tolerated loss of F1."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.export.fitting import Dev, fit
from pipeline.export.options import ExportOptions
from pipeline.formatting import counted
from pipeline.notices import notify
from trainables.core.cache import CACHE_RECORD
from trainables.core.checksums import files_in
from trainables.core.errors import InputError
from trainables.datasets.examples import Split
from trainables.datasets.sources import SAMPLE, find_source
from trainables.inference.answering import predict_split, threshold_of
from trainables.models.config import ENSEMBLE, MODEL_RECORD, ModelRecord
from trainables.scoring.spans import NBestSpans

if TYPE_CHECKING:
    from trainables.inference.converting import Conversion

TOLERATED_LOSS = 1.0
"""The most F1 points that int8 may lose before more layers are left in fp32."""
SHARES_IN_FP32 = (0.0, 0.125, 0.25, 0.5, 0.75, 1.0)
"""The shares of an int8 export's layers to leave in fp32, which are tried in turn until the loss is tolerated."""
MOST_QUESTIONS_TO_CHECK = 500
"""How many questions a conversion is checked on, where the model has saved no answers of its own."""


def copy_model(model: Path, folder: Path, options: ExportOptions) -> None:
    """Copies a model's files, unless the options ask for a conversion that one of its networks does not allow."""
    if options.converts and (reason := why_not_convertible(model)):
        raise InputError(f"{reason}. Export it without --onnx and --int8.")
    for name, file in files_in(model).items():
        if name != CACHE_RECORD:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # Only the content is copied, as safetensors leaves its files readable by their owner alone.
            shutil.copyfile(file, folder / name)


def why_not_convertible(model: Path) -> str | None:
    """Says which network of the model cannot be converted to ONNX, if its kind shows that."""
    for folder in networks_of(model):
        if (kind := ModelRecord.read(folder).kind.name).startswith("bidaf"):
            part = "this model" if folder == model else f"its part {folder.relative_to(model)}"
            return f"{part} is a {kind}, and BiDAF cannot be converted to ONNX"
    return None


def networks_of(model: Path) -> list[Path]:
    """Returns the folder of each network in a model, which for an ensemble or a classifier is several."""
    folders = sorted(path.parent for path in model.rglob(MODEL_RECORD))
    return [folder for folder in folders if ModelRecord.read(folder).kind != ENSEMBLE]


def convert_exactly(model: Path, scratch: Path | None = None, examples: Split | None = None) -> list["Conversion"]:
    """Converts every network to ONNX in fp32. With `examples`, each is made ready to be quantized instead."""
    from trainables.inference.converting import Conversion  # It imports torch.

    return [Conversion(folder, scratch, examples) for folder in networks_of(model)]


def convert(model: Path, int8: bool, dev: Dev | None) -> tuple[NBestSpans, dict[str, Any]]:
    """Converts every network of the model. Returns its answers afterwards, and what the conversion cost.

    With no dev questions, the bundled sample stands in for them, and nothing is fitted on it.
    """
    split = dev.split if dev else find_source(SAMPLE).read_as_given()["all"]
    own = dev.predictions if dev and not dev.was_trained_on else None
    split = split if own else split.cut(MOST_QUESTIONS_TO_CHECK)
    before = _f1(model, own or predict_split(model, split, progress=True), split)
    notify("Converting to ONNX.")
    with tempfile.TemporaryDirectory(dir=model) as scratch:
        conversions = convert_exactly(model, Path(scratch), split if int8 else None)
        for share in SHARES_IN_FP32 if int8 else [1.0]:
            for conversion in conversions if int8 else ():
                conversion.quantize(share)
            found = predict_split(model, split, progress=True)
            if dev and not dev.was_trained_on:
                fit(model, found, dev)
            after = _f1(model, found, split)
            if before - after <= TOLERATED_LOSS:
                break
    kind = "sample question" if dev is None else dev.kind_of_question if own else "learned question"
    questions = counted(len(split.questions), kind)
    kept = f", with the most sensitive {share:.0%} of the layers left in fp32" if int8 and share else ""
    notify(f"On {questions}, F1 was {before:.2f}, and is {after:.2f} in {'int8' if int8 else 'ONNX'}{kept}.")
    learned = {"on_learned_questions": True} if dev and not own else {}
    return found, {"f1_before": before, "f1_after": after, "share_in_fp32": share, **learned}


def _f1(model: Path, found: NBestSpans, split: Split) -> float:
    return found.metrics(split, threshold_of(model))["f1"]
