"""A pretrained encoder from `transformers`: its attention masks, its span head and its saved form."""

import copy
import json
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import MODEL_FOR_QUESTION_ANSWERING_MAPPING, AutoModel, AutoModelForQuestionAnswering, PreTrainedModel

from trainables.models.config import BERT_LIKE
from trainables.models.encoder import initialise
from trainables.models.heads import BARRED, span_log_probabilities
from trainables.models.hub_loading import build_model, config_from, load_model, read_config
from trainables.tokenization.tokenizers import HubTokenizer

TAKE_READY_MASK = {*BERT_LIKE, "albert", "big_bird", "modernbert", "mpnet"}
"""The model types that are given a ready attention mask. To make their own, they would wait for the device."""
DEEP_HEADS = {"big_bird": ("qa_classifier",), "modernbert": ("head", "drop", "classifier")}
"""The parts, in order, of the span heads in `transformers` that are more than the one layer `qa_outputs`."""
SUMMARY_DROPOUT = 0.1

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def tuned(config: Any, dropout: float | None = None) -> Any:
    """Changes a config in place: to a quicker activation, and to this dropout unless it is None.

    A BigBird gets full attention. It would switch to that for good at its first short input, so its answers would
    depend on what it had read before.
    """
    if config.model_type == "big_bird":
        config.attention_type = "original_full"
    for key, value in config.to_dict().items():
        if value == "gelu_new":
            setattr(config, key, "gelu_pytorch_tanh")  # It is the same function, as one kernel in place of eight.
        if dropout is not None and "dropout" in key and isinstance(value, int | float):
            setattr(config, key, dropout)
    return config


class HubEncoder(nn.Module):
    """A `transformers` encoder that takes our batches."""

    def __init__(self, pretrained: PreTrainedModel) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.summary_width: int = pretrained.config.hidden_size
        self.dropout = nn.Dropout(SUMMARY_DROPOUT)
        config = pretrained.config
        self._kind, self._can_fuse = config.model_type, config._attn_implementation == "sdpa"
        self._local_reach = config.local_attention // 2 if config.model_type == "modernbert" else None
        if config.model_type in ("deberta", "deberta-v2"):
            from trainables.models.deberta import prepare_deberta  # Other families need not import these models.

            prepare_deberta(pretrained)
        # This was noted when the checkpoint was fetched. A model that lacks it reads as it was trained to.
        found = getattr(config, "spantune", {})
        self.takes_segments: bool = getattr(config, "type_vocab_size", 0) > 1 and found.get("segments", True)
        self.has_global_question: bool = found.get("global_question", False)

    @classmethod
    def load(cls, folder: Path, dropout: float | None = None) -> "HubEncoder":
        """Loads a bare encoder from its folder. `dropout` replaces the checkpoint's own, unless it is None."""
        config = tuned(read_config(folder), dropout)
        return cls(load_model(AutoModel, folder, config, dtype=torch.float32, use_safetensors=True))

    @classmethod
    def shaped_as(cls, description: Mapping[str, Any], dropout: float | None = None) -> "HubEncoder":
        """Builds an encoder with random weights from what `describe` returned."""
        return cls(build_model(AutoModel, tuned(config_from(description), dropout)))

    def describe(self) -> dict[str, Any]:
        """Returns the encoder's config for `model.json`, without the path that it was loaded from."""
        return {key: value for key, value in self.pretrained.config.to_dict().items() if key != "_name_or_path"}

    def forward(self, batch: Mapping[str, Tensor]) -> Any:
        """Runs the encoder on a batch, and returns the output object of `transformers`."""
        present = batch["present"]
        inputs = {"input_ids": batch["id"].long(), "attention_mask": self._choose_attention(present)}
        if self.takes_segments:
            inputs["token_type_ids"] = batch["in_second"].long()
        if self.has_global_question:  # Longformer's other tokens see only their neighbours.
            opens_window = torch.arange(present.shape[1], device=present.device) == 0
            inputs["global_attention_mask"] = (batch["in_question"] | opens_window).long()
        return self.pretrained(**inputs)

    def _choose_attention(self, present: Tensor) -> Tensor | dict[str, Tensor]:
        """Sets the quickest kind of attention for this batch, and returns the mask that it takes."""
        if self._kind not in TAKE_READY_MASK:
            return present.long()
        # In bf16 on a CPU, plain matrix products are about three times as fast as the fused kernel.
        is_bf16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
        is_fused = self._can_fuse and not (present.is_cpu and is_bf16)
        self.pretrained.config._attn_implementation = "sdpa" if is_fused else "eager"

        def mask(allowed: Tensor) -> Tensor:
            added_as = torch.bfloat16 if is_bf16 else torch.float32
            return allowed if is_fused else torch.where(allowed, 0.0, BARRED).to(added_as)

        everywhere = present[:, None, None, :]
        if self._local_reach is None:
            return mask(everywhere)
        places = torch.arange(present.shape[1], device=present.device)
        distance = (places[:, None] - places).abs()
        # Padding attends to itself, as some kernels give NaN for a token that may attend to nothing.
        nearby = (everywhere & (distance <= self._local_reach)) | (distance == 0)
        return {"full_attention": mask(everywhere), "sliding_attention": mask(nearby)}

    def summarise(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Returns one vector for each window, for a classifier: the pooler's output, or the first token's state."""
        output = self(batch)
        pooled = getattr(output, "pooler_output", None)
        return self.dropout(output.last_hidden_state[:, 0] if pooled is None else pooled)


class HubSolver(nn.Module):
    """A hub encoder with a head that finds an answer's start and end: a reader's own, or else one new layer."""

    def __init__(self, encoder: HubEncoder, head: nn.Module | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        self.span = nn.Linear(encoder.summary_width, 2).apply(initialise) if head is None else head

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the log-probabilities of the start and of the end, each [batch, length]. Position 0 is no answer."""
        hidden = self.encoder(batch).last_hidden_state
        with torch.autocast(hidden.device.type, enabled=False):
            return span_log_probabilities(self.span(hidden.float()), batch)


def span_head(reader: Any) -> nn.Module | None:
    """Returns the head of a `transformers` model for question answering, or None if it is of no known kind."""
    if parts := DEEP_HEADS.get(reader.config.model_type):
        return nn.Sequential(OrderedDict((name, getattr(reader, name)) for name in parts))
    head = getattr(reader, "qa_outputs", None)
    return head if isinstance(head, nn.Linear) else None


def save_solver(solver: nn.Module, tokenizer: HubTokenizer, window_length: int, folder: Path) -> bool:
    """Saves a solver in the layout of `transformers`, so that one copy of the weights serves that library and us.

    Returns False, with nothing written, unless the encoder's class for question answering has this kind of head.
    """
    assert isinstance(solver, HubSolver)
    config = copy.deepcopy(solver.encoder.pretrained.config)
    if type(config) not in MODEL_FOR_QUESTION_ANSWERING_MAPPING:
        return False
    config.num_labels = 2  # A checkpoint that was a classifier brings its own number.
    with torch.device("meta"):
        theirs = build_model(AutoModelForQuestionAnswering, config)
    ours = solver.encoder.pretrained.state_dict(prefix=f"{theirs.base_model_prefix}.")
    ours.update(solver.span.state_dict(prefix="qa_outputs." if isinstance(solver.span, nn.Linear) else ""))
    if theirs.state_dict().keys() - ours.keys():
        return False
    theirs.load_state_dict({name: ours[name].cpu() for name in theirs.state_dict()}, assign=True)
    theirs.save_pretrained(folder)
    settings = _tokenizer_config(tokenizer, window_length, solver.encoder.takes_segments)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=1), encoding="utf-8")
    return True


def load_solver(folder: Path, dropout: float | None = None) -> HubSolver:
    """Loads a solver that `save_solver` wrote. `dropout` replaces the one it was trained with, unless it is None."""
    config = tuned(read_config(folder), dropout)
    theirs, loading = load_model(
        AutoModelForQuestionAnswering,
        folder,
        config,
        dtype=torch.float32,
        use_safetensors=True,
        output_loading_info=True,
    )
    if missing := sorted(loading["missing_keys"]):  # transformers would draw them at random.
        raise ValueError(f"no weights for {missing[0]}")
    solver = HubSolver(HubEncoder(theirs.base_model), span_head(theirs))
    for weight in solver.parameters():
        weight.data = weight.data.clone()  # The mapped file may be replaced while the model is in use.
    return solver


def _tokenizer_config(tokenizer: HubTokenizer, window_length: int, has_segments: bool) -> dict[str, Any]:
    markers, spell = tokenizer.markers, tokenizer.pieces.id_to_token
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",  # It takes tokenizer.json as it is, where others rebuild it.
        "model_input_names": ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"],
        "model_max_length": window_length,
        "split_special_tokens": True,
        "cls_token": spell(markers.opening[0]),
        "sep_token": spell(markers.middle[0]),
        "pad_token": spell(markers.pad),
    }
