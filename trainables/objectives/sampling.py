"""Drawing tokens from a language model, on the device and without gradient. Special tokens are never drawn."""

import torch
from torch import Tensor

from trainables.data.config import SPECIAL_TOKENS
from trainables.objectives.mlm import IGNORED, Masking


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
