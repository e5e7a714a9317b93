"""The original ELECTRA: a small generator fills the masks, and the encoder tells which tokens were replaced."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn import functional

from trainables.models.heads import ReplacementDetector
from trainables.objectives.config import PretrainingObjectiveConfig
from trainables.objectives.mlm import predict_masked
from trainables.objectives.sampling import corrupt


def replaced_tokens_losses(
    model: ReplacementDetector, batch: Mapping[str, Tensor], config: PretrainingObjectiveConfig
) -> dict[str, Tensor]:
    masking, logits, mlm_loss = predict_masked(model.generator, batch, config.mask_rate)
    copies = corrupt(masking, logits, config.samples, config.temperature)
    replaced = copies != batch["id"].repeat(config.samples, 1)  # a right guess counts as the original
    detected = model(copies, batch["in_context"].repeat(config.samples, 1))
    detection_loss = functional.binary_cross_entropy_with_logits(detected.float(), replaced.float())
    loss = mlm_loss + config.detection_weight * detection_loss
    return {"loss": loss, "mlm_loss": mlm_loss, "detection_loss": detection_loss}
