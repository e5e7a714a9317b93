"""Finds the folder of the model that a user names, and checks an export against the list of its files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from trainables.core.checksums import Checksums, check_saved, checksums_of, files_in
from trainables.core.errors import InputError
from trainables.core.files import unreadable, user_path
from trainables.core.hub import download_snapshot, reaching_hub
from trainables.core.storage import write_record
from trainables.core.upgrades import EXPORT_FORMAT
from trainables.models.config import MODEL_RECORD, ModelRecord
from trainables.models.pretrained import HUB_PREFIX, fetch_reader

MANIFEST = "export.json"
ONNX_FILE = "model.onnx"
CARD = "README.md"
EDITABLE = (CARD, "MLmodel", "requirements.txt", "conda.yaml", "python_env.yaml")
"""The files that the user may change, as no answer depends on them."""
MODELS = "a folder that `spantune export` wrote, a `transformers` folder, or hf:OWNER/NAME"
REMEDY = "Copy the whole folder again, or repeat `spantune export`."

EXPORTED_FILES = ["*.json", "*.safetensors", "*.onnx", "*.onnx.data"]


class Manifest(Checksums):
    """The part of `export.json` that marks a folder as an export, and lists its files."""

    stored_as = EXPORT_FORMAT
    file_name = MANIFEST

    exported_by: Literal["spantune"]
    trial: str | None = None
    """The name of the trial that was exported. A download has none."""
    data: dict[str, Any] | None = None
    """What is known of the data that the model was made on."""
    export: dict[str, Any] = {}
    """What the export did to the model, and what it measured."""


def write_manifest(folder: Path, facts: Mapping[str, Any]) -> None:
    """Writes `export.json`, with the facts about the model and the checksums of every file now in the folder."""
    files = checksums_of(files_in(folder))
    write_record(folder / MANIFEST, EXPORT_FORMAT, {"exported_by": "spantune", **facts, "files": files})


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


def is_download(name: str) -> bool:
    """Tells whether the name is `hf:OWNER/NAME`, or a folder that `transformers` wrote and Spantune did not."""
    if name.startswith(HUB_PREFIX):
        return True
    folder = user_path(name)
    return os.path.isfile(folder / "config.json") and not any(  # noqa: PTH113 - Path's raises where it may not look
        os.path.lexists(folder / each) for each in (MANIFEST, MODEL_RECORD)
    )


def find_model(name: str | os.PathLike[str]) -> Path:
    """Returns the folder of the named model. An export is checked, and a download is fetched into the user's cache."""
    name = os.fspath(name)
    export = _published_export(name) if name.startswith(HUB_PREFIX) else None
    if export is None and is_download(name):
        return fetch_reader(name, download_cache() / "readers")
    folder = export or user_path(name)
    check_model(folder)
    return folder


def _published_export(name: str) -> Path | None:
    """Fetches an export from the hub, or returns None if the repository holds another kind of model.

    The export is taken whole, so that it keeps its calibration, its parts and its ONNX graph.
    """
    from huggingface_hub.utils import disable_progress_bars

    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    with reaching_hub(f"The model '{repository}'", "the name"):
        with disable_progress_bars():
            folder = download_snapshot(repository, revision or None, [MANIFEST])
        if not (folder / MANIFEST).exists():
            return None
        return download_snapshot(repository, revision or None, EXPORTED_FILES)


def download_cache() -> Path:
    """Returns the folder for downloaded models. It lies in no home, as answering needs none."""
    return user_path(os.environ.get("SPANTUNE_CACHE") or "~/.cache/spantune")
