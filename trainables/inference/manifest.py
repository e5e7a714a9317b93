"""The list of an export's files, by which a damaged one is found before it gives wrong answers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainables.core.checksums import checksums_of, file_fingerprint
from trainables.core.checksums import files_in as files_in
from trainables.core.errors import InputError
from trainables.core.formats import EXPORT_FORMAT
from trainables.core.sealing import check_saved
from trainables.core.storage import MODEL_RECORD, read_record, write_record
from trainables.models.kinds import ModelRecord

MANIFEST = "export.json"
ONNX_FILE = "model.onnx"
CARD = "README.md"
EDITABLE = (CARD, "MLmodel", "requirements.txt", "conda.yaml", "python_env.yaml")
"""These are the user's to change, as no answer depends on them."""
MODELS = "a folder that `spantune export` wrote, a `transformers` folder, or hf:OWNER/NAME"
REMEDY = "Copy the whole folder again, or repeat `spantune export`."


def write_manifest(folder: Path, facts: Mapping[str, Any]) -> None:
    files = checksums_of(files_in(folder))
    write_record(folder / MANIFEST, EXPORT_FORMAT, {"exported_by": "spantune", **facts, "files": files})


def listed_files(folder: Path) -> dict[str, str]:
    record = read_record(folder / MANIFEST, EXPORT_FORMAT)
    if record.get("exported_by") != "spantune" or not isinstance(record.get("files"), dict):
        raise InputError(f"{folder / MANIFEST}: does not list an export's files. {REMEDY}")
    return record["files"]


def export_format(folder: Path) -> int | None:
    """None for a model that is no export."""
    return read_record(folder / MANIFEST, EXPORT_FORMAT)["format"] if (folder / MANIFEST).exists() else None


def model_files(folder: Path) -> list[Path]:
    """Without those that the user has put beside an export's."""
    present = files_in(folder)
    names = present.keys() & {MANIFEST, *listed_files(folder)} if MANIFEST in present else present
    return [present[name] for name in names]


def check_model(folder: Path) -> None:
    """All that can be checked without torch. A trial's own folder has no manifest, and is taken too."""
    check_saved(folder)
    if not folder.is_dir() or not any((folder / name).exists() for name in (MANIFEST, MODEL_RECORD)):
        problem = f"is not a model's folder: it holds no {MODEL_RECORD}" if folder.exists() else "no such folder"
        raise InputError(f"{folder}: {problem}. Name {MODELS}.")
    listed = listed_files(folder) if (folder / MANIFEST).exists() else {}
    if not ModelRecord.read(folder).kind.answers:
        raise InputError(f"{folder}: this model was only pretrained, and answers no questions. Finetune it first.")
    present = files_in(folder) if listed else {}
    for name, expected in listed.items():
        if name in EDITABLE:
            continue
        if name not in present:
            raise InputError(f"{folder / name}: is missing. {REMEDY}")
        try:
            is_intact = file_fingerprint(present[name]) == expected
        except OSError as error:
            raise InputError(f"{folder / name}: cannot be read ({error.strerror}). Check its permissions.") from error
        if not is_intact:
            raise InputError(f"{folder / name}: is damaged, or was changed after the export. {REMEDY}")
