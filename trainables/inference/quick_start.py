"""Keeps a copy of a download in ONNX, which answers before torch could be imported."""

from pathlib import Path

from trainables.core.cache import CACHE_RECORD, cached
from trainables.core.errors import InputError
from trainables.core.storage import link_folder
from trainables.inference.model_folders import MANIFEST, find_model, is_download
from trainables.models.config import is_bert_like


def quickest_to_load(name: str) -> str | Path:
    """Returns the ONNX copy of a BERT-like download, which is made on first use, and any other model as it is."""
    if not is_download(name):
        return name
    folder = find_model(name)
    if (folder / MANIFEST).exists() or not is_bert_like(folder):
        return folder

    def build(copy: Path) -> None:
        from trainables.inference.converting import Conversion  # It imports torch.

        link_folder(folder, copy)
        (copy / CACHE_RECORD).unlink()
        Conversion(copy)

    try:
        return cached(folder.with_name(f"onnx-{folder.name}"), build)
    except InputError:  # A network that does not convert still answers in torch.
        return folder
