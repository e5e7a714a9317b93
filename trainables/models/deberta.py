"""Changes how DeBERTa computes, and not what, so that it runs under autocast and within a CUDA graph."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.deberta.modeling_deberta import DisentangledSelfAttention
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position


class AutocastAttention(DisentangledSelfAttention):
    """DeBERTa v1's attention, with its biases in the precision of its projections.

    An fp32 bias would make the queries fp32. The scores are masked with the lowest number of the queries' type, which
    overflows in bf16 and fp16.
    """

    def transpose_for_scores(self, x: Tensor) -> Tensor:
        """Splits a projection or a bias into heads, at autocast's precision."""
        if x.device.type != "meta" and torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        return super().transpose_for_scores(x)


def prepare_deberta(pretrained: Any) -> None:
    """Changes a DeBERTa of any version in place. Its weights and their names stay as they are."""
    for module in pretrained.modules():
        if type(module) is DisentangledSelfAttention:
            module.__class__ = AutocastAttention
    encoder = pretrained.encoder
    if encoder.relative_attention and getattr(encoder, "position_buckets", -1) > 0:
        # transformers works out the buckets in each step, with a copy to the device that waits for it.
        reach = 2 * encoder.max_relative_positions  # The attention tells no distances apart beyond this.
        distances = torch.arange(-reach, reach + 1)
        buckets = make_log_bucket_position(distances, encoder.position_buckets, encoder.max_relative_positions)
        encoder.register_buffer("buckets", buckets.long(), persistent=False)
        encoder.register_forward_pre_hook(_look_up_buckets, with_kwargs=True)


def _look_up_buckets(encoder: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Gives the encoder the bucket of the distance between every two tokens."""
    buckets = encoder.get_buffer("buckets")
    places, reach = torch.arange(args[0].shape[1], device=buckets.device), len(buckets) // 2
    distances = (places[:, None] - places).clamp(-reach, reach)
    return args, kwargs | {"relative_pos": buckets[distances + reach][None]}
