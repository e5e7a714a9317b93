"""A hub solver's folder in the layout of `transformers`, so that one copy of the weights serves it and us."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import MODEL_FOR_QUESTION_ANSWERING_MAPPING, AutoModelForQuestionAnswering

from trainables.models.hub_encoder import HubEncoder, HubSolver, tuned
from trainables.models.hub_loading import build_model, load_model, read_config
from trainables.tokenization.hub_tokenizer import HubTokenizer


def save_solver(solver: nn.Module, tokenizer: HubTokenizer, window_length: int, folder: Path) -> bool:
    """False, with nothing written, unless this encoder's class for question answering has our head: one layer."""
    assert isinstance(solver, HubSolver)
    config = copy.deepcopy(solver.encoder.pretrained.config)
    if type(config) not in MODEL_FOR_QUESTION_ANSWERING_MAPPING:
        return False
    config.num_labels = 2  # a checkpoint that was a classifier brings its own number
    with torch.device("meta"):
        theirs = build_model(AutoModelForQuestionAnswering, config)
    ours = solver.encoder.pretrained.state_dict(prefix=f"{theirs.base_model_prefix}.")
    ours.update(solver.span.state_dict(prefix="qa_outputs."))
    if theirs.state_dict().keys() - ours.keys():
        return False
    theirs.load_state_dict({name: ours[name].cpu() for name in theirs.state_dict()}, assign=True)
    theirs.save_pretrained(folder)
    settings = _tokenizer_config(tokenizer, window_length, solver.encoder.takes_segments)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=1), encoding="utf-8")
    return True


def load_solver(folder: Path, dropout: float | None = None) -> HubSolver:
    config = tuned(read_config(folder), dropout)
    theirs, loading = load_model(
        AutoModelForQuestionAnswering,
        folder,
        config,
        dtype=torch.float32,
        use_safetensors=True,
        output_loading_info=True,
    )
    if missing := sorted(loading["missing_keys"]):  # transformers would draw them at random
        raise ValueError(f"no weights for {missing[0]}")
    solver = HubSolver(HubEncoder(theirs.base_model))
    solver.span = theirs.qa_outputs
    for weight in solver.parameters():
        weight.data = weight.data.clone()  # off the mapped file, which may be replaced while the model is in use
    return solver


def _tokenizer_config(tokenizer: HubTokenizer, window_length: int, has_segments: bool) -> dict[str, Any]:
    markers, spell = tokenizer.markers, tokenizer.pieces.id_to_token
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",  # takes tokenizer.json as it is, where others rebuild it
        "model_input_names": ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"],
        "model_max_length": window_length,
        "split_special_tokens": True,
        "cls_token": spell(markers.opening[0]),
        "sep_token": spell(markers.middle[0]),
        "pad_token": spell(markers.pad),
    }
