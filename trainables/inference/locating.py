"""From what a user names as a model to a folder in our own format."""

import os
from pathlib import Path

from trainables.core.files import user_path
from trainables.core.storage import MODEL_RECORD
from trainables.inference.manifest import MANIFEST, check_model

HUB_PREFIX = "hf:"


def is_download(name: str) -> bool:
    """Whether it is `hf:OWNER/NAME`, or a folder that `transformers` wrote and Spantune did not."""
    if name.startswith(HUB_PREFIX):
        return True
    folder = user_path(name)
    return os.path.isfile(folder / "config.json") and not any(  # noqa: PTH113 - Path's raises where it may not look
        os.path.lexists(folder / each) for each in (MANIFEST, MODEL_RECORD)
    )


def find_model(name: str | os.PathLike[str]) -> Path:
    """An export is checked, and a download is fetched and kept in the user's cache."""
    name = os.fspath(name)
    if is_download(name):
        from trainables.models.pretrained import fetch_reader

        return fetch_reader(name, download_cache())
    check_model(user_path(name))
    return user_path(name)


def download_cache() -> Path:
    """Not in a home, as answering needs none."""
    return user_path(os.environ.get("SPANTUNE_CACHE") or "~/.cache/spantune")
