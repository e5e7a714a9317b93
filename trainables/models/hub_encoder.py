"""A pretrained encoder from `transformers`, reading our windows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel

from trainables.models.encoder import initialise
from trainables.models.heads import BARRED, span_log_probabilities
from trainables.models.hub_loading import build_model, config_from, load_model, read_config

FULL_ATTENTION = {"albert", "bert", "distilbert", "electra", "roberta", "xlm-roberta"}
"""These take a ready mask. Others make their own, which waits for the device."""
SUMMARY_DROPOUT = 0.1

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def tuned(config: Any, dropout: float | None = None) -> Any:
    """Changes a config in place: to a quicker activation, and to this dropout unless it is None."""
    for key, value in config.to_dict().items():
        if value == "gelu_new":
            setattr(config, key, "gelu_pytorch_tanh")  # the same function, as one kernel in place of eight
        if dropout is not None and "dropout" in key and isinstance(value, int | float):
            setattr(config, key, dropout)
    return config


class HubEncoder(nn.Module):
    def __init__(self, pretrained: PreTrainedModel) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.summary_width: int = pretrained.config.hidden_size
        self.dropout = nn.Dropout(SUMMARY_DROPOUT)
        config = pretrained.config
        self._takes_ready_mask = config.model_type in FULL_ATTENTION and config._attn_implementation == "sdpa"
        # What was found when the checkpoint was fetched. A model that lacks it reads as it was trained to.
        found = getattr(config, "spantune", {})
        self.takes_segments: bool = getattr(config, "type_vocab_size", 0) > 1 and found.get("segments", True)
        self.has_global_question: bool = found.get("global_question", False)

    @classmethod
    def load(cls, folder: Path, dropout: float | None = None) -> "HubEncoder":
        config = tuned(read_config(folder), dropout)
        return cls(load_model(AutoModel, folder, config, dtype=torch.float32, use_safetensors=True))

    @classmethod
    def shaped_as(cls, description: Mapping[str, Any], dropout: float | None = None) -> "HubEncoder":
        return cls(build_model(AutoModel, tuned(config_from(description), dropout)))

    def describe(self) -> dict[str, Any]:
        return {key: value for key, value in self.pretrained.config.to_dict().items() if key != "_name_or_path"}

    def forward(self, batch: Mapping[str, Tensor]) -> Any:
        present = batch["present"]
        inputs = {"input_ids": batch["id"].long(), "attention_mask": self._choose_attention(present)}
        if self.takes_segments:
            inputs["token_type_ids"] = batch["in_second"].long()
        if self.has_global_question:  # Longformer's other tokens see only their neighbours
            opens_window = torch.arange(present.shape[1], device=present.device) == 0
            inputs["global_attention_mask"] = (batch["in_question"] | opens_window).long()
        return self.pretrained(**inputs)

    def _choose_attention(self, present: Tensor) -> Tensor:
        """Sets the quickest kind of attention for this batch, and returns the mask that it takes."""
        if not self._takes_ready_mask:
            return present.long()
        # In bf16 on a CPU, plain matrix products are about three times as fast as the fused kernel.
        is_bf16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
        is_plain = present.is_cpu and is_bf16
        self.pretrained.config._attn_implementation = "eager" if is_plain else "sdpa"
        mask = present[:, None, None, :]
        return torch.where(mask, 0.0, BARRED).bfloat16() if is_plain else mask

    def summarise(self, batch: Mapping[str, Tensor]) -> Tensor:
        output = self(batch)
        pooled = getattr(output, "pooler_output", None)
        return self.dropout(output.last_hidden_state[:, 0] if pooled is None else pooled)


class HubSolver(nn.Module):
    def __init__(self, encoder: HubEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.span = nn.Linear(encoder.summary_width, 2).apply(initialise)

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        hidden = self.encoder(batch).last_hidden_state
        with torch.autocast(hidden.device.type, enabled=False):
            return span_log_probabilities(self.span(hidden.float()), batch)
