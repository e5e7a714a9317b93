"""Paper 1's ELECTRA-style objective: one network fills the masks, then restores every token of the result."""

from collections.abc import Mapping

import torch
from torch import Tensor

from trainables.data.config import SPECIAL_TOKENS
from trainables.data.words import NO_SHAPE
from trainables.models.heads import LanguageModel
from trainables.objectives.config import PretrainingObjectiveConfig
from trainables.objectives.mlm import IGNORED, Masking, draw_masking, token_loss


def all_tokens_losses(
    model: LanguageModel, batch: Mapping[str, Tensor], config: PretrainingObjectiveConfig
) -> dict[str, Tensor]:
    masking = draw_masking(batch, config.mask_rate, model.vocab_size)
    logits = model(masking.ids, batch["in_context"], masking.shapes, masking.positions)
    mlm_loss = token_loss(logits, masking.targets)

    copies = corrupt(masking, logits.detach(), config.samples, config.temperature)
    # All shapes are hidden here: hiding only the chosen ones would show which tokens were replaced.
    restored = model(copies, batch["in_context"].repeat(config.samples, 1), torch.full_like(copies, NO_SHAPE))
    all_tokens_loss = token_loss(restored, batch["id"].long().repeat(config.samples, 1))

    weight = config.samples * config.all_tokens_weight  # the mean over the copies stands for their sum
    loss = (mlm_loss + weight * all_tokens_loss) / (1 + weight)
    return {"loss": loss, "mlm_loss": mlm_loss, "all_tokens_loss": all_tokens_loss}


def corrupt(masking: Masking, logits: Tensor, samples: int, temperature: float) -> Tensor:
    """[samples x batch, length]: the blocks with their chosen positions drawn from the logits."""
    # Inverting the cumulative distribution takes one random number a draw, not one a vocabulary entry.
    cumulative = (logits[..., SPECIAL_TOKENS:].float() / temperature).softmax(dim=-1).cumsum(dim=-1)
    uniform = torch.rand(*masking.positions.shape, samples, device=logits.device)
    drawn = torch.searchsorted(cumulative, uniform).clamp(max=cumulative.shape[-1] - 1) + SPECIAL_TOKENS
    drawn = drawn.permute(2, 0, 1)  # [samples, batch, slots]
    drawn = torch.where(masking.targets == IGNORED, masking.ids.gather(1, masking.positions), drawn)
    return masking.ids.repeat(samples, 1).scatter(1, masking.positions.repeat(samples, 1), drawn.flatten(0, 1))
