"""Which words a question and its context share, and where. A word is its first token, and is known by its stem."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from trainables.tokenization.words import RARITIES, RARITY_WEIGHTS

NO_MATCH, STEM_MATCH, EXACT_MATCH = range(3)
MATCH_KINDS = 3


def match_features(batch: Mapping[str, Tensor]) -> Tensor:
    """Returns each token's kind of match on the other side, crossed with its word's IDF bucket, [batch, length]."""
    kind = torch.where(_on_other_side(batch, "stem"), STEM_MATCH, NO_MATCH)
    kind = torch.where(_on_other_side(batch, "word"), EXACT_MATCH, kind)
    return kind * RARITIES + batch["rarity"]


def _on_other_side(batch: Mapping[str, Tensor], field: str) -> Tensor:
    # Identities are positive, so with the question's negated, a match is a value's opposite.
    signed = torch.where(batch["in_question"], -batch[field], batch[field])
    ordered = signed.sort(dim=1).values
    nearest = torch.searchsorted(ordered, -signed).clamp(max=signed.shape[1] - 1)
    return (ordered.gather(1, nearest) == -signed) & (signed != 0)


OVERLAP_FEATURES = 12
NEARNESS_SCALES = (3.0, 12.0)
"""The distances, in tokens, over which the weight of a nearby question word fades."""
USUAL_MISSING_WEIGHT = 10.0


def shared_words(batch: Mapping[str, Tensor]) -> Tensor:
    """Returns 1 where question word i is context word j, [batch, i, j]. A word is its first token's stem."""
    asked = torch.where(batch["in_question"] & batch["opens"], batch["stem"], -1)
    held = torch.where(batch["in_context"] & batch["opens"], batch["stem"], -2)
    return (asked[:, :, None] == held[:, None, :]).float()


def counterparts(shared: Tensor) -> Tensor:
    """Returns attention weights by which each word averages over its occurrences on the other side."""
    both_ways = shared + shared.mT
    return both_ways / both_ways.sum(dim=2, keepdim=True).clamp(min=1)


def overlap_features(batch: Mapping[str, Tensor], shared: Tensor) -> Tensor:
    """Measures how much of the question lies around each token, weighted by IDF, [batch, length, OVERLAP_FEATURES]."""
    in_context, sentence = batch["in_context"], batch["sentence"]
    is_asked = batch["in_question"] & batch["opens"]
    weight = torch.stack([(batch["rarity"] == level) * each for level, each in enumerate(RARITY_WEIGHTS)]).sum(dim=0)
    weight = weight * is_asked
    share = (weight / weight.sum(dim=1, keepdim=True).clamp(min=1))[:, None, :]

    # Whether question word i is anywhere in the sentence of token j.
    in_sentence = (shared @ (sentence[:, :, None] == sentence[:, None, :]).float()).clamp(max=1)
    coverage = (share @ in_sentence).squeeze(1)
    best_coverage, best_at = coverage.max(dim=1, keepdim=True)
    in_best_sentence = in_sentence.take_along_dim(best_at[..., None], dim=2).squeeze(2)
    missing = (weight * (1 - in_best_sentence)).sum(dim=1, keepdim=True) / USUAL_MISSING_WEIGHT

    found, position = (share @ shared).squeeze(1), torch.arange(shared.shape[1], device=shared.device)
    distance = position[:, None] - position
    fading = ((-distance.abs() / scale).exp() * (side * distance > 0) for scale in NEARNESS_SCALES for side in (1, -1))

    two_in_a_row = shared[:, 1:, 1:] * shared[:, :-1, :-1]
    in_phrase = (two_in_a_row.sum(dim=1) + two_in_a_row.sum(dim=2)).clamp(max=1)
    occurrences = shared.sum(dim=2)
    occurrences = occurrences + (occurrences[:, None, :] @ shared).squeeze(1)
    columns = [
        coverage,
        2 * (best_coverage - coverage) * in_context,
        best_coverage.expand_as(coverage),
        missing.expand_as(coverage),
        in_best_sentence,
        functional.pad(in_phrase, (1, 0)),
        functional.pad(in_phrase, (0, 1)),
        (occurrences > 0) / occurrences.clamp(min=1),
        *(2 * found @ each * in_context for each in fading),
    ]
    return torch.stack(columns, dim=-1)
