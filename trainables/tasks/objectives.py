"""The pretraining objectives."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from trainables.models.heads import LanguageModel, ReplacementDetector
from trainables.tasks.config import PretrainingObjectiveConfig
from trainables.tasks.masking import corrupt, predict_masked, sample_tokens, token_loss
from trainables.tokenization.config import SEP, SPECIAL_TOKENS


def all_tokens_losses(
    model: LanguageModel, batch: Mapping[str, Tensor], config: PretrainingObjectiveConfig
) -> dict[str, Tensor]:
    """Paper 1's ELECTRA-style objective: one network fills the masks, then restores every token of the result."""
    masking, logits, mlm_loss = predict_masked(model, batch, config.mask_rate)
    copies = corrupt(masking, logits, config.samples, config.temperature)
    restored = model(copies, batch["in_context"].repeat(config.samples, 1), None)
    all_tokens_loss = token_loss(restored, batch["id"].long().repeat(config.samples, 1))

    weight = config.samples * config.all_tokens_weight  # the mean over the copies stands for their sum
    loss = (mlm_loss + weight * all_tokens_loss) / (1 + weight)
    return {"loss": loss, "mlm_loss": mlm_loss, "all_tokens_loss": all_tokens_loss}


def replaced_tokens_losses(
    model: ReplacementDetector, batch: Mapping[str, Tensor], config: PretrainingObjectiveConfig
) -> dict[str, Tensor]:
    """The original ELECTRA: a small generator fills the masks, and the encoder tells which tokens were replaced."""
    masking, logits, mlm_loss = predict_masked(model.generator, batch, config.mask_rate)
    copies = corrupt(masking, logits, config.samples, config.temperature)
    replaced = copies != batch["id"].repeat(config.samples, 1)  # a right guess counts as the original
    detected = model(copies, batch["in_context"].repeat(config.samples, 1))
    detection_loss = functional.binary_cross_entropy_with_logits(detected.float(), replaced.float())
    loss = mlm_loss + config.detection_weight * detection_loss
    return {"loss": loss, "mlm_loss": mlm_loss, "detection_loss": detection_loss}


def denoising_losses(
    model: LanguageModel, batch: Mapping[str, Tensor], config: PretrainingObjectiveConfig
) -> dict[str, Tensor]:
    """Paper 1's iterative denoising: each round restores the tokens that the round before it sampled."""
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


def mlm_losses(
    model: LanguageModel, batch: Mapping[str, Tensor], config: PretrainingObjectiveConfig
) -> dict[str, Tensor]:
    loss = predict_masked(model, batch, config.mask_rate)[-1]
    return {"loss": loss, "mlm_loss": loss}
