"""The classifier's loss."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.objectives.span import class_weighted_mean


def answerability_losses(model: nn.Module, batch: Mapping[str, Tensor], no_answer_weight: float) -> dict[str, Tensor]:
    holds_answer = (batch["answer_first"] != 0).to(torch.float32)
    per_window = functional.binary_cross_entropy_with_logits(model(batch), holds_answer, reduction="none")
    return {"loss": class_weighted_mean(per_window, batch, no_answer_weight)}
