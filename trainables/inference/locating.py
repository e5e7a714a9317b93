"""Turns what a user names as a model into a folder in our own format."""

import os
from pathlib import Path

from trainables.core.files import user_path
from trainables.core.hub import reaching_hub
from trainables.core.storage import MODEL_RECORD
from trainables.inference.manifest import MANIFEST, check_model
from trainables.models.pretrained import HUB_PREFIX, fetch_reader

EXPORTED_FILES = ["*.json", "*.safetensors", "*.onnx", "*.onnx.data"]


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
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    with reaching_hub(f"The model '{repository}'", "the name"):
        with disable_progress_bars():
            folder = Path(snapshot_download(repository, revision=revision or None, allow_patterns=MANIFEST))
        if not (folder / MANIFEST).exists():
            return None
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=EXPORTED_FILES))


def download_cache() -> Path:
    """Returns the folder for downloaded models. It lies in no home, as answering needs none."""
    return user_path(os.environ.get("SPANTUNE_CACHE") or "~/.cache/spantune")
