"""Paper 1's ELECTRA-style objective: one network fills the masks, then restores every token of the result."""

from collections.abc import Mapping

from torch import Tensor

from trainables.models.heads import LanguageModel
from trainables.objectives.config import PretrainingObjectiveConfig
from trainables.objectives.mlm import predict_masked, token_loss
from trainables.objectives.sampling import corrupt


def all_tokens_losses(
    model: LanguageModel, batch: Mapping[str, Tensor], config: PretrainingObjectiveConfig
) -> dict[str, Tensor]:
    masking, logits, mlm_loss = predict_masked(model, batch, config.mask_rate)
    copies = corrupt(masking, logits, config.samples, config.temperature)
    restored = model(copies, batch["in_context"].repeat(config.samples, 1), None)
    all_tokens_loss = token_loss(restored, batch["id"].long().repeat(config.samples, 1))

    weight = config.samples * config.all_tokens_weight  # the mean over the copies stands for their sum
    loss = (mlm_loss + weight * all_tokens_loss) / (1 + weight)
    return {"loss": loss, "mlm_loss": mlm_loss, "all_tokens_loss": all_tokens_loss}
