"""Loads the model that a program names to `spantune.pipeline`, with its tokenizer and on its device."""

import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainables.core.errors import InputError
from trainables.core.files import user_path
from trainables.core.hub import download_snapshot, reaching_hub
from trainables.inference.model_folders import MANIFEST, ONNX_FILE, find_model, is_download
from trainables.models.pretrained import HUB_PREFIX, TORCH_WEIGHTS, fetch_reader

if TYPE_CHECKING:
    from trainables.inference.answering import LoadedEnsemble, Network

DEFAULT_MODEL = "distilbert/distilbert-base-cased-distilled-squad"
CHECKPOINT_FILES = ("config.json", "*.safetensors", "*.index.json", TORCH_WEIGHTS)
TOKENIZER_FILES = ("tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "vocab.json", "*.txt", "*.model")
PRECISIONS = ("float32", "bfloat16", "float16")
DEVICE = re.compile(r"cpu|cuda(:(0|[1-9]\d?))?")


def load_reader(
    model: Any, tokenizer: Any, revision: str | None, device: Any, dtype: Any
) -> "Network | LoadedEnsemble":
    """Loads a model that is given by its name, by its folder or as a `transformers` object."""
    model = DEFAULT_MODEL if model is None else model
    if not _is_name(model):
        _check_object(model, revision)
        device, dtype = model.device if device is None else device, model.dtype if dtype in (None, "auto") else dtype
        return _load_together(model, model.name_or_path if tokenizer is None else tokenizer, None, device, dtype)
    name = _full_name(model, revision)
    if tokenizer is None or (_is_name(tokenizer) and _full_name(tokenizer, revision) == name):
        return _load(find_model(name), device, dtype)
    if not name.startswith(HUB_PREFIX) and is_download(name):  # Its folder may hold no tokenizer.
        return _load_together(Path(name), tokenizer, revision, device, dtype)
    folder = find_model(name)
    if name.startswith(HUB_PREFIX) and not (folder / MANIFEST).exists():
        return _load_together(folder, tokenizer, revision, device, dtype)
    source = getattr(tokenizer, "name_or_path", None)
    if not source or _full_name(source, revision) != name:
        raise InputError("an export reads only with its own tokenizer. Remove the argument tokenizer.")
    return _load(folder, device, dtype)


def _is_name(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _full_name(given: str | os.PathLike[str], revision: str | None) -> str:
    """Returns a folder's path, or else `hf:OWNER/NAME` with its revision. A folder that exists comes first."""
    name = os.fspath(given)
    if not name:
        raise InputError("the name of the model or of its tokenizer is empty. Give both.")
    if not isinstance(given, str) or name.startswith((".", "/", "~")) or os.path.lexists(name):
        if revision not in (None, "main"):
            raise InputError(f"revision is {revision!r:.60}, but {name} is a folder, which has none.")
        return str(user_path(name))
    if revision and "@" in name:
        raise InputError(f"revision is {revision!r:.60}, but {name} names one too. Give one of them.")
    return HUB_PREFIX + name.removeprefix(HUB_PREFIX) + (f"@{revision}" if revision else "")


def _check_object(model: Any, revision: str | None) -> None:
    """Refuses a model that would not be the same once it was built again from its config and its weights."""
    kind = type(model)
    if not (kind.__module__.startswith("transformers.models.") and "ForQuestionAnswering" in kind.__name__):
        raise InputError(
            f"model is a {kind.__name__}. Give a name, a folder, or a model of one of the classes for question "
            "answering in `transformers` itself."
        )
    if revision not in (None, "main"):
        raise InputError(
            f"revision is {revision!r:.60}, but the model is loaded already. Give it to `from_pretrained`."
        )


def _load_together(
    model: Any, tokenizer: Any, revision: str | None, device: Any, dtype: Any
) -> "Network | LoadedEnsemble":
    """Puts a checkpoint's folder or a loaded model into one folder with a tokenizer, and loads that as a download."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "given")
        folder.mkdir()
        if isinstance(model, Path):
            _link(model, CHECKPOINT_FILES, folder)
        else:
            model.save_pretrained(folder)
        if _is_name(tokenizer):
            _link(_tokenizer_folder(_full_name(tokenizer, revision)), TOKENIZER_FILES, folder)
        elif getattr(tokenizer, "is_fast", False):
            tokenizer.save_pretrained(folder)
        else:
            raise InputError(f"tokenizer is a {type(tokenizer).__name__}. Give a name, a folder or a fast tokenizer.")
        try:
            # In the user's cache, each state of a model that is being trained would leave a copy.
            fetched = fetch_reader(str(folder), Path(scratch))
        except InputError as error:
            raise InputError(str(error).replace(str(folder), folder.name)) from error
        _check_vocabulary(fetched)
        return _load(fetched, device, dtype)


def _link(source: Path, patterns: Iterable[str], folder: Path) -> None:
    for file in {file for pattern in patterns for file in source.glob(pattern)}:
        if sys.platform == "win32":  # Few users may make links there.
            shutil.copyfile(file, folder / file.name)
        else:
            (folder / file.name).symlink_to(file)


def _tokenizer_folder(name: str) -> Path:
    if not name.startswith(HUB_PREFIX):
        if not Path(name).is_dir():
            raise InputError(f"tokenizer '{name}': no such folder. Name one that `save_pretrained` wrote.")
        return Path(name)
    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    with reaching_hub(f"The tokenizer '{repository}'", "the name"):
        return download_snapshot(repository, revision or None, list(TOKENIZER_FILES), ignored="*/*")


def _check_vocabulary(folder: Path) -> None:
    """Refuses a tokenizer that is surely another model's, as it would fail only on some texts."""
    from trainables.batching.corpus import load_tokenizer
    from trainables.models.config import ModelRecord

    config = ModelRecord.read(folder).shape["hub"]
    if (size := load_tokenizer(folder).size) > (known := config.get("vocab_size", size)):
        raise InputError(f"the tokenizer has {size:,} tokens, and the model knows {known:,}. Give the model's own.")


def _load(folder: Path, device: Any, dtype: Any) -> "Network | LoadedEnsemble":
    from trainables.inference.answering import load_model

    precision = PRECISIONS[0] if dtype in (None, "auto") else str(dtype).removeprefix("torch.")
    if precision not in PRECISIONS:
        raise InputError(f"dtype is {dtype!r:.60}. Give one of {', '.join(PRECISIONS)}.")
    if any(folder.rglob(ONNX_FILE)):
        if _device_name(device, has_gpu=False) not in (None, "cpu") or precision != PRECISIONS[0]:
            raise InputError("an export in ONNX runs on the CPU, in its own precision. Remove device and dtype.")
        return load_model(folder)
    from trainables.training.device import Device

    return load_model(folder, device=Device.named(_device_name(device, Device.choose().is_gpu), precision))


def _device_name(device: Any, has_gpu: bool) -> str | None:
    """Returns the device as torch names it, or None for the best one. A number is a GPU's, and -1 is the CPU."""
    if device in (None, "auto"):
        return None
    if isinstance(device, Integral):
        if int(device) >= 0 and not has_gpu:  # transformers fell back in the same way.
            warnings.warn(f"device is {device}, but no GPU can run this model, so the CPU does.", stacklevel=5)
        device = f"cuda:{int(device)}" if int(device) >= 0 and has_gpu else "cpu"
    if not DEVICE.fullmatch(str(device)):
        raise InputError(f"device is {device!r:.60}. Give 'cpu', 'cuda', 'cuda:N', a GPU's number, or -1 for the CPU.")
    return str(device)
