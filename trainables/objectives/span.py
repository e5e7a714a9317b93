"""The span loss."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from trainables.models.heads import SpanModel


def span_losses(model: SpanModel, batch: Mapping[str, Tensor], no_answer_weight: float) -> dict[str, Tensor]:
    """The mean of the start and end losses, as a weighted mean over the windows."""
    start, end = model(batch)
    per_window = (
        functional.nll_loss(start, batch["answer_first"], reduction="none")
        + functional.nll_loss(end, batch["answer_last"], reduction="none")
    ) / 2
    weights = torch.where(batch["answer_first"] == 0, no_answer_weight, 1.0)
    return {"loss": (per_window * weights).sum() / weights.sum()}
