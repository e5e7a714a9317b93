"""A Longformer whose attention is written as masks over all tokens, so that it can be traced for any length."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.modeling_outputs import BaseModelOutputWithPooling


class MaskedLongformer(nn.Module):
    """Computes what a `transformers` Longformer does outside training, with the same weights.

    That one's shapes depend on the values of its input, which a traced graph cannot follow. This one's memory grows
    with the square of the length, as BERT's does.
    """

    def __init__(self, pretrained: Any) -> None:
        super().__init__()
        self.embeddings, self.pooler = pretrained.embeddings, pretrained.pooler
        self.layers = pretrained.encoder.layer

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
    ) -> BaseModelOutputWithPooling:
        """Returns the last layer's states, and the pooler's summary if there is a pooler."""
        present = attention_mask.bool()[:, None, None]
        is_global = (torch.zeros_like(input_ids) if global_attention_mask is None else global_attention_mask).bool()
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        distance = (places[:, None] - places).abs()
        states = self.embeddings(input_ids, token_type_ids)
        for layer in self.layers:
            attention = layer.attention.self
            in_reach = (distance <= attention.one_sided_attn_window_size) | is_global[:, None, None]
            nearby = _attend(attention, "", states, in_reach & present)
            everywhere = _attend(attention, "_global", states, present)
            mixed = torch.where(is_global[..., None], everywhere, nearby)
            states = layer.ff_chunk(layer.attention.output(mixed, states))
        return BaseModelOutputWithPooling(states, None if self.pooler is None else self.pooler(states))


def _attend(attention: Any, suffix: str, states: Tensor, allowed: Tensor) -> Tensor:
    """Runs the attention of the projections whose names end in `suffix`, and returns its heads side by side."""
    query, key, value = (
        getattr(attention, name + suffix)(states).unflatten(2, (attention.num_heads, -1)).transpose(1, 2)
        for name in ("query", "key", "value")
    )
    return functional.scaled_dot_product_attention(query, key, value, allowed).transpose(1, 2).flatten(2)
