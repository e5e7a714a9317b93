"""Turns a `transformers` checkpoint or one of our own models into a checked folder of the cache.

Each public function returns the most tokens that the model reads at once, or None if it has no such limit of its own.
"""

import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainables.batching.config import WindowConfig
from trainables.core.errors import InputError, first_line, is_disk_full
from trainables.models.config import MODEL_RECORD
from trainables.models.saved import WEIGHTS, AnswerRule, SavedModel
from trainables.tokenization.tokenizers import HubTokenizer
from trainables.tokenization.tokens import PIECES_FILE, TOKENIZER_RECORD

READER_WINDOW = 384
"""How many tokens the readers on the hub were trained to read at once."""
SAVED_FILES = (MODEL_RECORD, WEIGHTS, PIECES_FILE, TOKENIZER_RECORD, "config.json", "tokenizer_config.json")


def convert(name: str, source: Path, folder: Path, repository: str | None, version: int) -> int | None:
    """Writes a saved model if the checkpoint has a trained span head, and else its bare encoder.

    A run gets the `version` that it began with. In 1, even a reader is a bare encoder, unchanged. In 2, only a head of
    one layer is kept.
    """
    from trainables.models.hub_encoder import HubEncoder, HubSolver, span_head, tuned  # It quiets transformers.

    pieces, tokenizer = _load_tokenizer(name, source)
    reader = _load_reader(name, source) if version > 1 else None
    head = None if reader is None else span_head(reader)
    if head is None or (version == 2 and not isinstance(head, nn.Linear)):
        reader = None
    encoder = _load_encoder(name, source) if reader is None else reader.base_model
    _check_reads_pairs(name, encoder, tokenizer)
    longest = _longest_input(encoder, tokenizer)
    if version > 1:
        segments = pieces("a", "b", return_token_type_ids=True)["token_type_ids"]
        encoder.config.spantune = {
            "segments": any(segments) or encoder.config.model_type == "big_bird",  # Its reader makes its own.
            "global_question": hasattr(encoder.config, "attention_window"),
        }
        if version > 2 and longest:
            encoder.config.spantune["longest_input"] = longest
        if repository:
            encoder.config.spantune["base_model"] = {"name": repository, "revision": source.name, **_licence(source)}
    if reader is None:
        encoder.save_pretrained(folder)
        tokenizer.save(folder)
    else:
        tuned(encoder.config)
        solver = HubSolver(HubEncoder(encoder), head)
        length = min(READER_WINDOW, longest or READER_WINDOW)
        windows = WindowConfig(window_length=length, stride=2 * length // 3, question_length=length // 6)
        # Nothing tells how long the user's answers are, so only the window limits them.
        rule = AnswerRule(windows=windows, max_answer_words=length, threshold=0.0, cpu_bf16=True)
        SavedModel(solver, tokenizer, rule).save(folder)
    return longest


def copy_saved_model(name: str, source: Path, folder: Path) -> int | None:
    """Copies one of our own models, without a classifier's solver or an export's card."""
    for file in (source / each for each in SAVED_FILES):
        if file.exists():
            shutil.copyfile(file, folder / file.name)
    with _loading(name):
        saved = SavedModel.load(folder)
    if isinstance(saved.tokenizer, HubTokenizer):
        return _longest_input(saved.model.get_submodule("encoder.pretrained"), saved.tokenizer)
    return None


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Makes the loading of a checkpoint repeatable, and turns its failure into a message that names the model."""
    try:
        with torch.random.fork_rng(devices=[]):
            # A pooler that the checkpoint lacks is drawn at random. `torch.manual_seed` would reseed the GPUs too.
            torch.default_generator.manual_seed(0)
            yield
    except pickle.UnpicklingError as error:
        raise InputError(
            f"model '{name}' holds pickled objects that are not weights, and those are never loaded. Name another."
        ) from error
    except Exception as error:  # transformers raises all kinds.
        if is_disk_full(error):
            raise
        cause = first_line(error)
        raise InputError(f"model '{name}' cannot be loaded ({cause}). Check its files, or name another.") from error


def _load_tokenizer(name: str, source: Path) -> tuple[Any, HubTokenizer]:
    from trainables.models.hub_loading import load_pieces

    with _loading(name):
        pieces = load_pieces(source)
        if len(pieces) > len(pieces.all_special_ids):  # Of missing files, transformers makes only special tokens.
            return pieces, HubTokenizer.around(pieces.backend_tokenizer, pieces.pad_token_id or 0)
    raise InputError(f"model '{name}' has no tokenizer. Save one into its folder with `save_pretrained`.")


def _load_weights(auto_class: Any, name: str, source: Path, **options: Any) -> tuple[Any, list[str]]:
    """Returns the model, and the names of the weights that the checkpoint lacks."""
    from trainables.models.hub_loading import load_model

    with _loading(name):
        model, loading = load_model(auto_class, source, output_loading_info=True, **options)
    return model, sorted(key for key in loading["missing_keys"] if "pooler" not in key)


def _load_encoder(name: str, source: Path) -> Any:
    from transformers import AutoModel

    encoder, missing = _load_weights(AutoModel, name, source)
    if missing:
        raise InputError(f"model '{name}' has no weights for {missing[0]}. Check that they belong to its config.json.")
    return encoder


def _load_reader(name: str, source: Path) -> Any:
    """Loads a checkpoint with its span head. Returns None unless it has the weights for one."""
    from transformers import MODEL_FOR_QUESTION_ANSWERING_MAPPING, AutoModelForQuestionAnswering

    from trainables.models.hub_loading import read_config

    with _loading(name):
        config = read_config(source)
    if type(config) not in MODEL_FOR_QUESTION_ANSWERING_MAPPING or config.num_labels != 2:
        return None
    # Its classifiers of two labels have weights of the same names and shapes.
    if config.model_type == "modernbert" and "ModernBertForQuestionAnswering" not in (config.architectures or ()):
        return None
    reader, missing = _load_weights(AutoModelForQuestionAnswering, name, source, dtype=torch.float32)
    return None if missing else reader


def _check_reads_pairs(name: str, encoder: Any, tokenizer: HubTokenizer) -> None:
    if encoder.config.is_encoder_decoder or not (tokenizer.markers.opening and tokenizer.markers.middle):
        raise InputError(f"model '{name}' is not an encoder that reads a pair of texts, as BERT does. Name another.")


def _longest_input(encoder: Any, tokenizer: HubTokenizer) -> int | None:
    positions = getattr(encoder.config, "max_position_embeddings", 0)
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    skipped = 0 if getattr(table, "padding_idx", None) is None else tokenizer.markers.pad + 1  # RoBERTa counts so.
    return positions - skipped if positions > 0 else None


def _licence(source: Path) -> dict[str, str]:
    """Returns the licence that the header of the model's card states, if it states one."""
    import yaml
    from huggingface_hub import metadata_load

    with suppress(OSError, ValueError, yaml.YAMLError):
        if isinstance(licence := (metadata_load(source / "README.md") or {}).get("license"), str):
            return {"license": licence}
    return {}
