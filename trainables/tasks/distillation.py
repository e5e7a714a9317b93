"""Trains a student on its teacher's spans, on the labels, and on the hidden states of its uncut start."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.batching.encoded import Indices
from trainables.batching.windows import Arrays, Windows
from trainables.models.bert_layers import layer_stack
from trainables.models.heads import BARRED
from trainables.scoring.spans import NBestSpans
from trainables.tasks.config import DistillationConfig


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


def _log_likelihoods(start: Tensor, end: Tensor, first: Tensor, last: Tensor) -> Tensor:
    return (start.log_softmax(dim=1).gather(1, first) + end.log_softmax(dim=1).gather(1, last)) / 2


@dataclass(frozen=True)
class Reference:
    """The uncut model whose hidden states a student copies."""

    solver: nn.Module
    layers: Sequence[int]
    """Its layer behind each of the student's."""


def distillation_losses(
    student: nn.Module, reference: Reference | None, config: DistillationConfig, batch: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Computes a student's loss, and each of its terms before its weight."""
    (start, end), hidden = _with_hidden_states(student, batch)
    heat = config.temperature
    taught = _log_likelihoods(start / heat, end / heat, batch["taught_first"], batch["taught_last"])
    labelled = _log_likelihoods(start, end, batch["answer_first"][:, None], batch["answer_last"][:, None])
    losses = {
        "teacher_loss": -(heat**2) * (teacher_probabilities(batch["taught_scores"] / heat) * taught).sum(dim=1).mean(),
        "label_loss": -(labelled[:, 0] * batch["is_labelled"]).mean(),
    }
    total = losses["teacher_loss"] + config.label_weight * losses["label_loss"]
    if reference:
        with torch.no_grad():
            theirs = _with_hidden_states(reference.solver, batch)[1]
        errors = (
            functional.mse_loss(ours.float(), theirs[layer].float(), reduction="none").mean(dim=2)
            for ours, layer in zip(hidden, reference.layers, strict=True)
        )
        losses["hidden_loss"] = (torch.stack(list(errors)).mean(dim=0) * batch["present"]).sum() / batch[
            "present"
        ].sum()
        total = total + config.hidden_weight * losses["hidden_loss"]
    return {"loss": total, **losses}


def _with_hidden_states(solver: nn.Module, batch: Mapping[str, Tensor]) -> tuple[tuple[Tensor, Tensor], list[Tensor]]:
    hidden: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in layer_stack(solver.get_submodule("encoder.pretrained")):
            hooks.enter_context(layer.register_forward_hook(lambda _layer, _inputs, output: hidden.append(output)))
        return solver(batch), hidden
