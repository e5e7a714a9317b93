"""Trains a student on its teacher's spans, on the labels, and on the hidden states of its uncut start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trainables.batching.encoded import Indices
from trainables.batching.windows import Arrays, Windows
from trainables.models.heads import BARRED
from trainables.models.token_pruning import PruningSolver, Reading, take
from trainables.scoring.spans import NBestSpans
from trainables.tasks.config import DistillationConfig

ROUTER_MARGIN, ROUTER_WEIGHT = 0.1, 3.0
"""How far above the cut a router's score counts as safe, and the weight of that loss."""


@dataclass(frozen=True)
class TaughtWindows:
    """Windows whose batches also hold the teacher's spans.

    The spans are by character, so a student may have another tokenizer than its teacher, and read less of a context.
    """

    windows: Windows
    spans: NBestSpans
    is_labelled: np.ndarray
    """Whether each question has an answer of its own, or is known to have none."""

    @property
    def lengths(self) -> Indices:
        """The number of tokens in each window."""
        return self.windows.lengths

    def gather(self, chosen: Indices, pad_to_multiple: int = 1) -> Arrays:
        """Builds a batch, with the first token, last token and score of no answer and of each span of the teacher's.

        A span that the window lacks stands at position 0, as the window then has no answer.
        """
        batch, question = self.windows.gather(chosen, pad_to_multiple), self.windows.question[chosen]

        def tokens_at(characters: Indices, offset: str, edge: str) -> Indices:
            places = np.where(np.logical_and(batch[edge], batch["in_context"]), batch[offset].astype(np.int64), -1)
            return (places[:, None, :] == characters[question][:, :, None]).argmax(axis=2)

        first, last = tokens_at(self.spans.starts, "start", "opens"), tokens_at(self.spans.ends, "end", "closes")
        is_held = (first > 0) & (last >= first)
        scores = np.column_stack([self.spans.no_answer[question], self.spans.scores[question]])
        return batch | {
            "taught_first": np.pad(first * is_held, ((0, 0), (1, 0))),
            "taught_last": np.pad(last * is_held, ((0, 0), (1, 0))),
            "taught_scores": np.maximum(scores, BARRED).astype(np.float32),
            "is_labelled": self.is_labelled[question],
        }


def teacher_probabilities(scores: Tensor) -> Tensor:
    """Turns the teacher's scores, for no answer and then for each span, into the targets of a start and an end.

    A score is the sum of a start's and an end's log-probability. Only the root of its odds is the odds of either.
    """
    spans = scores[:, 1:]
    answers = torch.sigmoid((spans.logsumexp(dim=1, keepdim=True) - scores[:, :1]) / 2)
    return torch.cat([1 - answers, answers * spans.softmax(dim=1)], dim=1)


@dataclass(frozen=True)
class Reference:
    """The uncut model whose hidden states a student copies."""

    solver: PruningSolver
    layers: Sequence[int]
    """Its layer behind each of the student's."""


def distillation_losses(
    student: PruningSolver, reference: Reference | None, config: DistillationConfig, batch: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Computes a student's loss, and each of its terms before its weight.

    The routers were fitted to the reference's states. Without one those drift, so the routers then learn too.
    """
    reading, heat = student.read(batch), config.temperature
    taught, is_kept = _log_likelihoods(reading, heat, batch["taught_first"], batch["taught_last"])
    targets = teacher_probabilities(batch["taught_scores"].masked_fill(~is_kept, BARRED) / heat)
    labelled, is_kept = _log_likelihoods(reading, 1, batch["answer_first"][:, None], batch["answer_last"][:, None])
    losses = {
        "teacher_loss": -(heat**2) * (targets * taught).sum(dim=1).mean(),
        "label_loss": -((labelled * is_kept)[:, 0] * batch["is_labelled"]).mean(),
    }
    total = losses["teacher_loss"] + config.label_weight * losses["label_loss"]
    if reference:
        losses["hidden_loss"] = _hidden_loss(reading, reference, batch)
        total = total + config.hidden_weight * losses["hidden_loss"]
    elif reading.margins:
        losses["router_loss"] = _router_loss(reading, batch)
        total = total + losses["router_loss"]
    return {"loss": total, **losses}


def _log_likelihoods(reading: Reading, heat: float, first: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """Scores these spans, and says of each whether both of its edges escaped pruning, as only those can be learned."""
    top = reading.layers[-1]
    is_computed = torch.zeros_like(reading.start, dtype=torch.bool).scatter(1, top.places, top.present)
    sides = ((reading.start, first), (reading.end, last))
    start, end = ((side / heat).log_softmax(dim=1).gather(1, places) for side, places in sides)
    return (start + end) / 2, is_computed.gather(1, first) & is_computed.gather(1, last)


def _hidden_loss(reading: Reading, reference: Reference, batch: Mapping[str, Tensor]) -> Tensor:
    """Returns the mean squared error of the student's states, in which each layer counts alike."""
    with torch.no_grad():
        theirs = reference.solver.read(batch).layers
    errors = []
    for ours, layer in zip(reading.layers, reference.layers, strict=True):
        error = (ours.states.float() - take(theirs[layer].states, ours.places)).square().mean(dim=2)
        errors.append((error * ours.present).sum() / ours.present.sum())
    return torch.stack(errors).mean()


def _router_loss(reading: Reading, batch: Mapping[str, Tensor]) -> Tensor:
    """Returns a soft hinge loss on the edges of the teacher's spans that are pruned, or nearly so."""
    shortfalls = ROUTER_MARGIN * functional.softplus(-torch.stack(reading.margins) / ROUTER_MARGIN).sum(dim=0)
    edges = shortfalls.gather(1, batch["taught_first"][:, 1:]) + shortfalls.gather(1, batch["taught_last"][:, 1:])
    return ROUTER_WEIGHT * (batch["taught_scores"][:, 1:].softmax(dim=1) * edges).sum(dim=1).mean()
