"""Brings the weights that a user names into the cache, checked, so that no trial downloads anything.

A cached folder is a saved model, or else a bare encoder in the layout of `transformers`.
"""

import json
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from trainables.core.cache import cached
from trainables.core.checksums import file_fingerprint, fingerprint
from trainables.core.errors import InputError
from trainables.core.files import unreadable, user_path
from trainables.core.hub import download_snapshot, reaching_hub
from trainables.core.storage import Record
from trainables.core.upgrades import CACHE_FORMAT
from trainables.models.config import ModelRecord, is_saved_model

HUB_PREFIX = "hf:"
PRETRAINED_VERSION = 3
NEEDED = ("*.json", "*.safetensors", "*.txt", "*.model")
"""The files of a checkpoint that are downloaded. None of them is code."""
TORCH_WEIGHTS = "pytorch_model*.bin"
"""The pickled weights, which are taken only where there are no safetensors, and are read as tensors alone."""
NO_LIMIT = 10**9
HEADLESS_PREFIX = "encoder-"
"""The start of the names of the cached folders of runs that began before heads were kept."""
PINNED = re.compile(r"model-\w+-(?P<revision>[0-9a-f]{40})")


class PretrainedRecord(Record):
    """The most tokens that a fetched hub encoder reads at once."""

    stored_as = CACHE_FORMAT
    file_name = "pretrained.json"

    longest_input: int


def fetch_encoder(name: str, cache: Path, before: str | None = None) -> Path:
    """Returns the cached folder of a hub model or a local one.

    `before` is the name that this folder had when a run began. A hub model's holds its revision.
    """
    source, repository = user_path(name), None
    if name.startswith(HUB_PREFIX) or not source.is_dir():
        if before and (cache / before).is_dir():
            return cache / before
        if name.startswith((".", "/", "~")) or source.is_file():
            raise InputError(f"model '{name}': no such folder. Name one that `save_pretrained` wrote, or a hub model.")
        repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
        pinned = PINNED.fullmatch(before or "")
        source = _download(repository, pinned["revision"] if pinned else revision or None)

    key, version = _cached_as(source, repository, before)

    def build(folder: Path) -> None:
        from trainables.models import converting  # It imports torch, which a cached model is spared.

        if is_saved_model(source) and version > 1:
            longest = converting.copy_saved_model(name, source, folder)
        else:
            longest = converting.convert(name, source, folder, repository, version)
        if longest:
            PretrainedRecord(longest_input=longest).write(folder)

    if not is_saved_model(source) and not ((source / "config.json").exists() and _has_weights(source)):
        raise InputError(f"model '{name}' lacks config.json or weights. Name a folder that `save_pretrained` wrote.")
    if family_of(source) == "ensemble":
        raise InputError(f"model '{name}' is an ensemble. Name one of its members, such as {source / 'members' / '1'}.")
    return cached(cache / key, build)


def _cached_as(source: Path, repository: str | None, before: str | None) -> tuple[str, int]:
    """Returns the name of a checkpoint's cached folder and the version of its conversion, which a run keeps."""
    if before and before.startswith(HEADLESS_PREFIX):
        return HEADLESS_PREFIX + fingerprint([1, _content(source, NEEDED)]), 1
    origin = repository or _content(source, (*NEEDED, TORCH_WEIGHTS))
    revision = f"-{source.name}" if repository else ""
    keys = {f"model-{fingerprint([each, origin])}{revision}": each for each in range(PRETRAINED_VERSION, 1, -1)}
    key = before if before in keys else next(iter(keys))
    return key, keys[key]


def fetch_reader(name: str, cache: Path) -> Path:
    """Returns a saved model that answers as `hf:OWNER/NAME` or a plain `transformers` folder does."""
    folder = fetch_encoder(name, cache)
    check_is_reader(name, folder)
    return folder


def check_is_reader(name: str, folder: Path) -> None:
    """Raises InputError unless a fetched model has a trained head that finds answers."""
    kind = ModelRecord.read(folder).kind if is_saved_model(folder) else None
    if kind is None or not kind.answers or kind.is_classifier:
        raise InputError(
            f"model '{name}' has no trained head that finds answers. Name a reader, such as "
            f"hf:deepset/roberta-base-squad2, or train this one with `spantune search albert --set model={name}`."
        )


def family_of(folder: Path) -> str:
    """Returns the family of the model in a folder: hub, encoder (our own), bidaf or ensemble."""
    shape = ModelRecord.read(folder).shape if is_saved_model(folder) else {}
    return next((family for family in ("encoder", "bidaf", "ensemble") if family in shape), "hub")


def longest_input(folder: Path) -> int:
    """Returns the most tokens that a model's window can hold. It is `NO_LIMIT` where none is known."""
    if record := PretrainedRecord.read_if_present(folder):
        return record.longest_input
    shape = ModelRecord.read(folder).shape if is_saved_model(folder) else {}
    if shape.get("encoder", {}).get("positions") == "learned":
        return shape["encoder"]["max_positions"]
    return shape.get("hub", {}).get("spantune", {}).get("longest_input", NO_LIMIT)


def count_own_layers(folder: Path) -> int:
    """Counts the layers of a hub encoder that have weights of their own. ALBERT's share theirs, so it has none."""
    if is_saved_model(folder):
        config = ModelRecord.read(folder).shape.get("hub", {})
    else:
        config = json.loads((folder / "config.json").read_bytes())
    layers = config.get("num_hidden_layers") or config.get("n_layers") or config.get("n_layer", 0)
    return layers if config.get("num_hidden_groups", layers) == layers else 0


def _download(repository: str, revision: str | None) -> Path:
    """Downloads a model from the hub, and returns the snapshot's folder, whose name is its revision."""
    from huggingface_hub import errors

    download = partial(download_snapshot, repository, revision, ignored="*/*")
    with reaching_hub(f"The model '{repository}'", "the name"):
        folder = download(list(NEEDED))
        # The card only gives the licence, so a cache that lacks it still serves offline.
        with suppress(errors.LocalEntryNotFoundError):
            download(["README.md"])
        return folder if _has_weights(folder) else download([TORCH_WEIGHTS])


def _has_weights(folder: Path) -> bool:
    return any(folder.glob("*.safetensors")) or any(folder.glob(TORCH_WEIGHTS))


def _content(folder: Path, patterns: tuple[str, ...]) -> dict[str, str]:
    try:
        return {path.name: file_fingerprint(path) for pattern in patterns for path in folder.glob(pattern)}
    except OSError as error:
        raise unreadable(Path(error.filename), error) from error
