"""Brings a hub or local encoder into the cache, checked, so that no trial downloads anything."""

from pathlib import Path

from trainables.core.errors import InputError
from trainables.core.files import unreadable, user_path
from trainables.core.formats import CACHE_FORMAT
from trainables.core.hub import reaching_hub
from trainables.core.storage import cached, file_fingerprint, fingerprint, read_record, write_record

PRETRAINED_VERSION = 1
NEEDED = ("*.json", "*.safetensors", "*.txt", "*.model")
"""No pickled weights and no code."""
RECORD = "pretrained.json"
NO_LIMIT = 10**9


def fetch_encoder(name: str, cache: Path) -> Path:
    source = user_path(name)
    if not source.is_dir():
        if name.startswith((".", "/", "~")) or source.exists():
            raise InputError(f"model '{name}': no such folder. Name one that `save_pretrained` wrote, or a hub model.")
        from huggingface_hub import snapshot_download

        with reaching_hub(f"The model '{name}'", "the name"):
            source = Path(snapshot_download(name, allow_patterns=list(NEEDED), ignore_patterns=["*/*"]))
    try:
        content = {path.name: file_fingerprint(path) for pattern in NEEDED for path in source.glob(pattern)}
    except OSError as error:
        raise unreadable(Path(error.filename), error) from error
    if "config.json" not in content or not any(file.endswith(".safetensors") for file in content):
        raise InputError(
            f"model '{name}' lacks config.json or safetensors weights. "
            "Pickled weights are never loaded: convert them with `save_pretrained`, and name that folder."
        )
    key = fingerprint([PRETRAINED_VERSION, content])
    return cached(cache / f"encoder-{key}", lambda folder: _convert(name, source, folder))


def longest_input(folder: Path) -> int:
    return read_record(folder / RECORD, CACHE_FORMAT)["longest_input"]


def _convert(name: str, source: Path, folder: Path) -> None:
    import torch
    from transformers import AutoModel, AutoTokenizer

    from trainables.models import hub_encoder  # noqa: F401 (quiets transformers)
    from trainables.tokenization.hub_tokenizer import HubTokenizer

    try:
        pieces = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # a pooler that the checkpoint lacks is drawn at random
            model, loading = AutoModel.from_pretrained(
                source, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        is_empty = len(pieces) <= len(pieces.all_special_ids)  # what transformers makes of missing files
        tokenizer = None if is_empty else HubTokenizer.around(pieces.backend_tokenizer, pieces.pad_token_id or 0)
    except Exception as error:  # transformers raises all kinds
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"model '{name}' cannot be loaded ({cause}). Check its files, or name another.") from error
    if tokenizer is None:
        raise InputError(f"model '{name}' has no tokenizer. Save one into its folder with `save_pretrained`.")
    if model.config.is_encoder_decoder or not (tokenizer.markers.opening and tokenizer.markers.middle):
        raise InputError(f"model '{name}' is not an encoder that reads a pair of texts, as BERT does. Name another.")
    if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
        raise InputError(f"model '{name}' has no weights for {missing[0]}. Check that they belong to its config.json.")
    model.save_pretrained(folder)
    tokenizer.save(folder)
    positions = getattr(model.config, "max_position_embeddings", NO_LIMIT)
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    skipped = 0 if getattr(table, "padding_idx", None) is None else tokenizer.markers.pad + 1  # as RoBERTa counts
    write_record(folder / RECORD, CACHE_FORMAT, {"longest_input": positions - skipped})
