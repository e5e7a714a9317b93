"""Defines the losses of a solver and of a classifier, and word dropout."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.tokenization.config import MASK
from trainables.tokenization.words import RARITIES


def span_losses(model: nn.Module, batch: Mapping[str, Tensor], no_answer_weight: float) -> dict[str, Tensor]:
    """Computes a solver's loss: the mean of its start and end losses, or their sum if the model sets `sums_losses`."""
    start, end = model(batch)
    per_window = functional.nll_loss(start, batch["answer_first"], reduction="none")
    per_window = per_window + functional.nll_loss(end, batch["answer_last"], reduction="none")
    if "other_first" in batch:  # Any accepted answer scores, so their probabilities are summed.
        others = start.gather(1, batch["other_first"]) + end.gather(1, batch["other_last"])
        others = others.masked_fill(batch["other_first"] == 0, -torch.inf)
        per_window = -torch.cat([-per_window[:, None], others], dim=1).logsumexp(dim=1)
    per_window = per_window / (1 if getattr(model, "sums_losses", False) else 2)
    return {"loss": class_weighted_mean(per_window, batch, no_answer_weight)}


def class_weighted_mean(per_window: Tensor, batch: Mapping[str, Tensor], no_answer_weight: float) -> Tensor:
    """Averages the losses of windows, weighted by `class_weights`."""
    weights = class_weights(batch, no_answer_weight)
    return (per_window * weights).sum() / weights.sum()


def class_weights(batch: Mapping[str, Tensor], no_answer_weight: float) -> Tensor:
    """Returns each window's weight in the loss: `no_answer_weight` if the window has no answer, or else 1."""
    return torch.where(batch["answer_first"] == 0, no_answer_weight, 1.0)


def with_words_dropped(batch: Mapping[str, Tensor], rate: float) -> Mapping[str, Tensor]:
    """Applies word dropout, so that a model cannot recognise a context by its rare words.

    The rarest tokens are masked at `rate`, and commoner ones less often. Their shapes and match features stay.
    """
    if not rate:
        return batch
    probability = batch["rarity"] * (rate / (RARITIES - 1))
    return {**batch, "id": batch["id"].masked_fill(torch.rand_like(probability) < probability, MASK)}


def answerability_losses(model: nn.Module, batch: Mapping[str, Tensor], no_answer_weight: float) -> dict[str, Tensor]:
    """Computes a classifier's loss: the binary cross-entropy of whether each window holds an answer."""
    holds_answer = (batch["answer_first"] != 0).to(torch.float32)
    per_window = functional.binary_cross_entropy_with_logits(model(batch), holds_answer, reduction="none")
    return {"loss": class_weighted_mean(per_window, batch, no_answer_weight)}
