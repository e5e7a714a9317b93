"""The losses of a solver and of a classifier."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.tokenization.config import MASK
from trainables.tokenization.words import RARITIES


def span_losses(model: nn.Module, batch: Mapping[str, Tensor], no_answer_weight: float) -> dict[str, Tensor]:
    """The mean of the start and end losses, or their sum for a model that `sums_losses`, over weighted windows."""
    start, end = model(batch)
    per_window = functional.nll_loss(start, batch["answer_first"], reduction="none")
    per_window = per_window + functional.nll_loss(end, batch["answer_last"], reduction="none")
    if "other_first" in batch:  # any accepted answer scores, so their probabilities are summed
        others = start.gather(1, batch["other_first"]) + end.gather(1, batch["other_last"])
        others = others.masked_fill(batch["other_first"] == 0, -torch.inf)
        per_window = -torch.cat([-per_window[:, None], others], dim=1).logsumexp(dim=1)
    per_window = per_window / (1 if getattr(model, "sums_losses", False) else 2)
    return {"loss": class_weighted_mean(per_window, batch, no_answer_weight)}


def class_weighted_mean(per_window: Tensor, batch: Mapping[str, Tensor], no_answer_weight: float) -> Tensor:
    weights = class_weights(batch, no_answer_weight)
    return (per_window * weights).sum() / weights.sum()


def class_weights(batch: Mapping[str, Tensor], no_answer_weight: float) -> Tensor:
    return torch.where(batch["answer_first"] == 0, no_answer_weight, 1.0)


def with_words_dropped(batch: Mapping[str, Tensor], rate: float) -> Mapping[str, Tensor]:
    """Masks tokens, the rarest at this rate, by which a model would know a context. Their shapes and matches stay."""
    if not rate:
        return batch
    chance = batch["rarity"] * (rate / (RARITIES - 1))
    return {**batch, "id": batch["id"].masked_fill(torch.rand_like(chance) < chance, MASK)}


def answerability_losses(model: nn.Module, batch: Mapping[str, Tensor], no_answer_weight: float) -> dict[str, Tensor]:
    holds_answer = (batch["answer_first"] != 0).to(torch.float32)
    per_window = functional.binary_cross_entropy_with_logits(model(batch), holds_answer, reduction="none")
    return {"loss": class_weighted_mean(per_window, batch, no_answer_weight)}
