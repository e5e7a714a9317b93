"""The encoder with a head: for predicting tokens, for detecting replaced ones, and for finding spans."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.models.encoder import Encoder, initialise
from trainables.models.matching import match_features

BARRED = -1e9
"""The logit of a position that cannot be chosen. Finite, so that sums and gradients stay finite."""


class LanguageModel(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        width = encoder.config.width
        self.transform = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width)).apply(initialise)
        self.bias = nn.Parameter(torch.zeros(encoder.vocab_size))

    @property
    def vocab_size(self) -> int:
        return self.encoder.vocab_size

    def forward(
        self,
        ids: Tensor,
        in_context: Tensor,
        shapes: Tensor | None,
        positions: Tensor | None = None,
        padded: bool = False,
    ) -> Tensor:
        """Logits at `positions` ([batch, slots]), or everywhere. The match feature is off: it would tell."""
        hidden = self.encoder(ids, in_context, shapes, padded=padded)
        if positions is not None:
            hidden = hidden.take_along_dim(positions[..., None], dim=1)
        return functional.linear(self.transform(hidden), self.encoder.tokens.weight, self.bias)


class ReplacementDetector(nn.Module):
    """ELECTRA's discriminator, with the shallower generator that shares its token embeddings."""

    def __init__(self, encoder: Encoder, generator_layers: int) -> None:
        super().__init__()
        self.encoder = encoder
        shallower = Encoder(encoder.config.model_copy(update={"layers": generator_layers}), encoder.vocab_size)
        shallower.tokens = encoder.tokens
        self.generator = LanguageModel(shallower)
        width = encoder.config.width
        self.detect = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1)).apply(initialise)

    def forward(self, ids: Tensor, in_context: Tensor) -> Tensor:
        """The logit that each token was replaced, [batch, length]."""
        return self.detect(self.encoder(ids, in_context, None, padded=False)).squeeze(-1)


class SpanModel(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.span = nn.Linear(encoder.config.width, 2).apply(initialise)

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        matches = match_features(batch) if self.encoder.config.match_embedding else None
        hidden = self.encoder(batch["id"], batch["in_context"], batch["shape"], matches)
        with torch.autocast(hidden.device.type, enabled=False):  # bf16 is too coarse to order confidences
            return span_log_probabilities(self.span(hidden.float()), batch)


def span_log_probabilities(logits: Tensor, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """[batch, length, 2] to start and end, [batch, length], over the context and position 0 (no answer)."""
    allowed = torch.stack([batch["opens"], batch["closes"]], dim=-1) & batch["in_context"][..., None]
    allowed[:, 0].fill_(True)
    # Along the last axis, where a GPU's softmax is many times quicker.
    start, end = logits.masked_fill(~allowed, BARRED).mT.log_softmax(dim=2).unbind(1)
    return start, end
