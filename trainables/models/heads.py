"""The heads on an encoder: for predicting tokens, detecting replaced ones, finding spans and classifying windows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.models.encoder import Encoder, MatchInputs, initialise

if TYPE_CHECKING:
    from trainables.models.bidaf import BidafEncoder
    from trainables.models.hub_encoder import HubEncoder

BARRED = -1e9
"""The logit of a position that cannot be chosen. Finite, so that sums and gradients stay finite."""
BELOW_ANY_STATE = -10.0


class LanguageModel(nn.Module):
    """An encoder with a head that predicts masked tokens. The head shares the encoder's token embeddings."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.vocab_size = encoder.vocab_size
        width = encoder.config.width
        self.transform = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width)).apply(initialise)
        self.bias = nn.Parameter(torch.zeros(encoder.vocab_size))

    def forward(
        self,
        ids: Tensor,
        in_context: Tensor,
        shapes: Tensor | None,
        positions: Tensor | None = None,
        padded: bool = False,
    ) -> Tensor:
        """Returns logits at `positions`, [batch, slots], or everywhere. Match features are off, as they would tell."""
        hidden = self.encoder(ids, in_context, shapes, padded=padded)
        if positions is not None:
            hidden = hidden.take_along_dim(positions[..., None], dim=1)
        return functional.linear(self.transform(hidden), self.encoder.tokens.weight, self.bias)


class ReplacementDetector(nn.Module):
    """ELECTRA's discriminator, with the shallower generator that shares its token embeddings."""

    def __init__(self, encoder: Encoder, generator_layers: int) -> None:
        super().__init__()
        self.encoder = encoder
        shallower = Encoder(encoder.config.model_copy(update={"layers": generator_layers}), encoder.vocab_size)
        shallower.tokens = encoder.tokens
        self.generator = LanguageModel(shallower)
        width = encoder.config.width
        self.detect = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1)).apply(initialise)

    def forward(self, ids: Tensor, in_context: Tensor) -> Tensor:
        """Returns the logit that each token was replaced, [batch, length]."""
        return self.detect(self.encoder(ids, in_context, None, padded=False)).squeeze(-1)


class SpanModel(nn.Module):
    """Our encoder with a head that finds an answer's start and end."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        width = encoder.config.width
        self.span = nn.Linear(width, 2).apply(initialise)
        self.answerability = AnswerabilityHead(width).apply(initialise) if encoder.config.answerability_head else None

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the log-probabilities of the start and of the end, each [batch, length]. Position 0 is no answer."""
        hidden = self.encoder(
            batch["id"], batch["in_context"], batch["shape"], MatchInputs.of(batch, self.encoder.config)
        )
        with torch.autocast(hidden.device.type, enabled=False):  # bf16 is too coarse to order confidences.
            hidden = hidden.float()
            if self.answerability is None:
                return span_log_probabilities(self.span(hidden), batch)
            return self.answerability(hidden, self.span(hidden), batch)


class AnswerabilityHead(nn.Module):
    """Decides whether there is an answer from the question and the likely span, in place of a logit at position 0."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.decide = nn.Sequential(nn.Linear(4 * width, width), nn.GELU(), nn.Linear(width, 1))

    def forward(self, hidden: Tensor, logits: Tensor, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the log-probabilities of the start and of the end, with that of no answer at position 0."""
        if_answered = _over_allowed(logits, answer_edges(batch))
        question = hidden.masked_fill(~batch["in_question"][..., None], BELOW_ANY_STATE).amax(dim=1)
        likely_edges = (if_answered.exp() @ hidden).flatten(1)
        log_odds = self.decide(torch.cat([hidden[:, 0], question, likely_edges], dim=1))[..., None]
        none, some = functional.logsigmoid(-log_odds), functional.logsigmoid(log_odds)
        start, end = torch.cat([none.expand(-1, 2, 1), if_answered[..., 1:] + some], dim=2).unbind(1)
        return start, end


def span_log_probabilities(logits: Tensor, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Turns logits, [batch, length, 2], into log-probabilities of the start and of the end, each [batch, length].

    They range over the context and position 0, which stands for no answer.
    """
    allowed = answer_edges(batch)
    allowed[:, 0].fill_(True)
    start, end = _over_allowed(logits, allowed).unbind(1)
    return start, end


def answer_edges(batch: Mapping[str, Tensor]) -> Tensor:
    """Marks the tokens at which an answer may start and at which it may end, as [batch, length, 2]."""
    return torch.stack([batch["opens"], batch["closes"]], dim=-1) & batch["in_context"][..., None]


def _over_allowed(logits: Tensor, allowed: Tensor) -> Tensor:
    """Returns log-probabilities as [batch, 2, length], since a GPU's softmax is far quicker along the last axis."""
    logits = logits.masked_fill(~allowed, BARRED).mT
    # They are barred once more, for a context in which nothing is allowed.
    return logits.log_softmax(dim=2).masked_fill(~allowed.mT, BARRED)


class Classifier(nn.Module):
    """Paper 2's classifier: an encoder with one layer that says whether a window holds an answer."""

    def __init__(self, encoder: "BidafEncoder | HubEncoder") -> None:
        super().__init__()
        self.encoder = encoder
        self.answerable = nn.Linear(encoder.summary_width, 1).apply(initialise)

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Returns the log-odds that each window holds an answer, [batch]."""
        summary = self.encoder.summarise(batch)
        with torch.autocast(summary.device.type, enabled=False):
            return self.answerable(summary.float()).squeeze(-1)
