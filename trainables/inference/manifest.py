"""The list of an export's files, by which a damaged one is found before it gives wrong answers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from trainables.core.checksums import Checksums, checksums_of
from trainables.core.checksums import files_in as files_in
from trainables.core.errors import InputError
from trainables.core.files import unreadable
from trainables.core.records import read_record, write_record
from trainables.core.sealing import check_saved
from trainables.core.storage import MODEL_RECORD
from trainables.core.upgrades import EXPORT_FORMAT
from trainables.models.kinds import ModelRecord

MANIFEST = "export.json"
ONNX_FILE = "model.onnx"
CARD = "README.md"
EDITABLE = (CARD, "MLmodel", "requirements.txt", "conda.yaml", "python_env.yaml")
"""The files that the user may change, as no answer depends on them."""
MODELS = "a folder that `spantune export` wrote, a `transformers` folder, or hf:OWNER/NAME"
REMEDY = "Copy the whole folder again, or repeat `spantune export`."


class Manifest(Checksums):
    """The part of `export.json` that marks a folder as an export, and lists its files."""

    stored_as = EXPORT_FORMAT
    file_name = MANIFEST

    exported_by: Literal["spantune"]


def write_manifest(folder: Path, facts: Mapping[str, Any]) -> None:
    """Writes `export.json`, with the facts about the model and the checksums of every file now in the folder."""
    files = checksums_of(files_in(folder))
    write_record(folder / MANIFEST, EXPORT_FORMAT, {"exported_by": "spantune", **facts, "files": files})


def export_format(folder: Path) -> int | None:
    """None for a model that is no export."""
    return read_record(folder / MANIFEST, EXPORT_FORMAT)["format"] if (folder / MANIFEST).exists() else None


def model_files(folder: Path) -> list[Path]:
    """Lists the files of a model's folder, without those that the user has put beside an export's."""
    present = files_in(folder)
    names = present.keys() & {MANIFEST, *Manifest.read(folder).files} if MANIFEST in present else present
    return [present[name] for name in names]


def check_model(folder: Path) -> None:
    """Raises InputError unless the folder holds an intact model that answers, as far as shows without torch.

    A trial's own folder has no manifest, and is accepted too.
    """
    check_saved(folder)
    if not folder.is_dir() or not any((folder / name).exists() for name in (MANIFEST, MODEL_RECORD)):
        problem = f"is not a model's folder: it holds no {MODEL_RECORD}" if folder.exists() else "no such folder"
        raise InputError(f"{folder}: {problem}. Name {MODELS}.")
    manifest = Manifest.read_if_present(folder)
    if not ModelRecord.read(folder).kind.answers:
        raise InputError(f"{folder}: this model was only pretrained, and answers no questions. Finetune it first.")
    try:
        fault = manifest.first_fault(folder, lambda name: name not in EDITABLE) if manifest else None
    except OSError as error:
        raise unreadable(error.filename or folder, error) from error
    if fault:
        state = "missing" if fault.state == "missing" else "damaged, or was changed after the export"
        raise InputError(f"{fault.path}: is {state}. {REMEDY}")
