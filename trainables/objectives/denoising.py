"""Paper 1's iterative denoising: each round restores the tokens that the round before it sampled."""

from collections.abc import Mapping

import torch
from torch import Tensor

from trainables.data.config import SEP, SPECIAL_TOKENS
from trainables.models.heads import LanguageModel
from trainables.objectives.config import PretrainingObjectiveConfig
from trainables.objectives.mlm import predict_masked, token_loss
from trainables.objectives.sampling import corrupt, sample_tokens


def denoising_losses(
    model: LanguageModel, batch: Mapping[str, Tensor], config: PretrainingObjectiveConfig
) -> dict[str, Tensor]:
    masking, logits, mlm_loss = predict_masked(model, batch, config.mask_rate)
    original = batch["id"].long()
    # Position 0 tells the round: its target is CLS in the first, and SEP afterwards.
    later_targets = torch.cat([torch.full_like(original[:, :1], SEP), original[:, 1:]], dim=1)
    losses = [mlm_loss]
    for number in range(1, config.rounds + 1):
        if number == 1:
            ids = corrupt(masking, logits, 1, config.temperature)
        else:
            restored = torch.rand(original.shape, device=original.device) < config.correction_rate
            drawn = sample_tokens(logits, 1, config.round_temperature)[0]
            ids = torch.where(restored | (original < SPECIAL_TOKENS), original, drawn)
        logits = model(ids, batch["in_context"], None)
        losses.append(token_loss(logits, original if number == 1 else later_targets))
    weights = [config.round_weight**number for number in range(len(losses))]
    loss = torch.stack([weight * each for weight, each in zip(weights, losses, strict=True)]).sum() / sum(weights)
    return {"loss": loss, "mlm_loss": mlm_loss, "last_round_loss": losses[-1]}
