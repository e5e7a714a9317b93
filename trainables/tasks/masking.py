"""Masks and resamples tokens, with a fixed number of slots a block so that no shape depends on chance."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from trainables.models.heads import LanguageModel
from trainables.tokenization.config import MASK, SPECIAL_TOKENS
from trainables.tokenization.words import NO_SHAPE
from trainables.training.compiling import fused

IGNORED = -100


@dataclass(frozen=True)
class Masking:
    ids: Tensor
    shapes: Tensor
    positions: Tensor
    """[batch, slots]"""
    targets: Tensor
    """The original tokens there; IGNORED where a block had too few to choose from."""


def draw_masking(
    batch: Mapping[str, Tensor], rate: float, vocab_size: int, masked_share: float = 0.8, random_share: float = 0.1
) -> Masking:
    ids = batch["id"].long()
    slots = max(1, round(rate * (ids.shape[1] - 1)))
    special = ids < SPECIAL_TOKENS
    positions = torch.rand(ids.shape, device=ids.device).masked_fill(special, -1).topk(slots).indices
    original, unusable = ids.gather(1, positions), special.gather(1, positions)
    draw = torch.rand(positions.shape, device=ids.device)
    shown = torch.where(draw < masked_share, MASK, torch.randint_like(original, SPECIAL_TOKENS, vocab_size))
    shown = torch.where(unusable | (draw >= masked_share + random_share), original, shown)
    return Masking(
        ids=ids.scatter(1, positions, shown),
        shapes=batch["shape"].scatter(1, positions, NO_SHAPE),  # a word's shape would give it away
        positions=positions,
        targets=original.masked_fill(unusable, IGNORED),
    )


@fused
def token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), ignore_index=IGNORED)


def predict_masked(model: LanguageModel, batch: Mapping[str, Tensor], rate: float) -> tuple[Masking, Tensor, Tensor]:
    """A fresh masking, the logits at its positions, and their loss."""
    masking = draw_masking(batch, rate, model.vocab_size)
    logits = model(masking.ids, batch["in_context"], masking.shapes, masking.positions)
    return masking, logits, token_loss(logits, masking.targets)


def sample_tokens(logits: Tensor, samples: int, temperature: float) -> Tensor:
    """[batch, positions, vocabulary] to [samples, batch, positions]."""
    # Inverting the cumulative distribution takes one random number a draw, not one a vocabulary entry.
    cumulative = (logits.detach()[..., SPECIAL_TOKENS:].float() / temperature).softmax(dim=-1).cumsum(dim=-1)
    uniform = torch.rand(*logits.shape[:2], samples, device=logits.device)
    drawn = torch.searchsorted(cumulative, uniform).clamp(max=cumulative.shape[-1] - 1)
    return drawn.permute(2, 0, 1) + SPECIAL_TOKENS


def corrupt(masking: Masking, logits: Tensor, samples: int, temperature: float) -> Tensor:
    """[samples x batch, length]: the blocks with their chosen positions drawn from the logits."""
    drawn = sample_tokens(logits, samples, temperature)
    drawn = torch.where(masking.targets == IGNORED, masking.ids.gather(1, masking.positions), drawn)
    return masking.ids.repeat(samples, 1).scatter(1, masking.positions.repeat(samples, 1), drawn.flatten(0, 1))
