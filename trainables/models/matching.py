"""The match feature: whether a token's word occurs on the other side of the input."""

from collections.abc import Mapping

import torch
from torch import Tensor

from trainables.data.words import RARITIES

NO_MATCH, STEM_MATCH, EXACT_MATCH = range(3)
MATCH_KINDS = 3


def match_features(batch: Mapping[str, Tensor]) -> Tensor:
    """Each token's kind of match crossed with its word's rarity, [batch, length]."""
    kind = torch.where(_on_other_side(batch, "stem"), STEM_MATCH, NO_MATCH)
    kind = torch.where(_on_other_side(batch, "word"), EXACT_MATCH, kind)
    return kind * RARITIES + batch["rarity"]


def _on_other_side(batch: Mapping[str, Tensor], field: str) -> Tensor:
    # Identities are positive, so with the question's negated, a match is a value's opposite.
    signed = torch.where(batch["in_question"], -batch[field], batch[field])
    ordered = signed.sort(dim=1).values
    nearest = torch.searchsorted(ordered, -signed).clamp(max=signed.shape[1] - 1)
    return (ordered.gather(1, nearest) == -signed) & (signed != 0)
