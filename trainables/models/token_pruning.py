"""A BERT-like solver whose upper layers compute only the tokens that still matter to the answer.

A pruning layer has a router, which scores each token by one dot product with its state. The layer attends to all the
tokens that reach it, but computes only the best, and the others go no further. They cannot begin or end an answer.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.models.bert_layers import BertLayer, bert_layers
from trainables.models.heads import BARRED, answer_edges, span_log_probabilities
from trainables.models.hub_encoder import HubSolver

TOP_SHARE = 0.1
"""The share of a window's tokens that the top layer computes, if any layer prunes."""
LEAST_TOKENS = 20
PRUNED = -30.0
"""The logit of a pruned token. It is below any other, but not barred, so that every window has a best span."""

Batch = Mapping[str, Tensor]


def token_shares(layers: int, pruning: float) -> list[float]:
    """Returns the share of a window that each layer computes. It falls evenly over the top `pruning` of the layers."""
    falling = round(pruning * layers)
    return [1.0] * (layers - falling) + [1 - (1 - TOP_SHARE) * step / falling for step in range(1, falling + 1)]


class Tokens(NamedTuple):
    """The tokens of a batch that have come this far, each field as [batch, tokens, ...]. The first stays first."""

    states: Tensor
    places: Tensor
    """Where each stands in its window."""
    present: Tensor
    """False for what only pads a row to the length of the batch."""


class Reading(NamedTuple):
    """What a solver has made of a batch."""

    start: Tensor
    end: Tensor
    layers: list[Tokens]
    """The output of each layer."""
    margins: list[Tensor]
    """For each pruning layer, by how much each token's score made the cut, as [batch, length]. Large if unjudged."""


class PruningSolver(HubSolver):
    """Runs the weights of a BERT-like solver, which it shares, with each layer computing its share of the tokens.

    Unlike `transformers`, it also runs heads whose values are narrower than their keys.
    """

    def __init__(self, solver: Any, pruning: float = 0.0) -> None:
        nn.Module.__init__(self)
        self.encoder, self.span = solver.encoder, solver.span
        self.shares = token_shares(len(self.layers), pruning)
        self.routers = nn.Parameter(torch.zeros(len(self.shares), self.span.in_features))

    @property
    def layers(self) -> Sequence[BertLayer]:
        """The encoder's layers."""
        return bert_layers(self.encoder.pretrained)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns the log-probabilities of the start and of the end, as any solver does."""
        return self.read(batch)[:2]

    def read(self, batch: Batch) -> Reading:
        """Runs the solver, and returns its inner states too."""
        tokens, outputs, margins = self.embed(batch), [], []
        for at, layer in enumerate(self.layers):
            kept, margin = self.route(at, tokens, batch)
            states = layer["attention_norm"](kept.states + layer["attention_output"](attend(layer, kept, tokens)))
            states = layer["output_norm"](states + layer["contract"](layer["activation"](layer["expand"](states))))
            outputs.append(tokens := kept._replace(states=states))
            margins += [] if margin is None else [margin]
        with torch.autocast(states.device.type, enabled=False):
            logits = spread(self.span(states.float()), tokens, batch["id"].shape[1], PRUNED)
            return Reading(*span_log_probabilities(logits, batch), outputs, margins)

    def embed(self, batch: Batch) -> Tokens:
        """Returns all tokens, as they enter the lowest layer."""
        pretrained: Any = self.encoder.pretrained
        ids = batch["id"].long()
        segments = {"token_type_ids": batch["in_second"].long()} if self.encoder.takes_segments else {}
        states = getattr(pretrained, "embeddings_project", nn.Identity())(pretrained.embeddings(ids, **segments))
        return Tokens(states, torch.arange(ids.shape[1], device=ids.device).expand_as(ids), batch["present"])

    def route(self, at: int, tokens: Tokens, batch: Batch) -> tuple[Tokens, Tensor | None]:
        """Returns the tokens that this layer computes, with their margins if it prunes."""
        if self.shares[at] == 1:
            return tokens, None
        with torch.autocast(tokens.states.device.type, enabled=False):
            scores = tokens.states.float() @ self.routers[at]
        eligible, is_first = tokens.present, tokens.places == 0
        if at == len(self.shares) - 1:  # No layer above attends to these tokens, so only an answer's edges matter.
            eligible = eligible & answer_edges(batch).any(dim=2).gather(1, tokens.places)
        lengths = batch["present"].sum(dim=1, keepdim=True)
        counts = (self.shares[at] * lengths).ceil().long().clamp(min=LEAST_TOKENS).minimum(lengths)
        best = scores.masked_fill(~eligible, BARRED).masked_fill(is_first, -BARRED).topk(int(counts.max()))
        present = torch.arange(best.indices.shape[1], device=scores.device) < counts
        places = tokens.places.gather(1, best.indices)
        present = present & tokens.present.gather(1, best.indices)
        margins = (scores - best.values.gather(1, counts - 1)).masked_fill(~eligible | is_first, -BARRED)
        kept = Tokens(take(tokens.states, best.indices), places, present)
        return kept, spread(margins[..., None], tokens, batch["id"].shape[1], -BARRED)[..., 0]


def unpruned(solver: nn.Module) -> nn.Module:
    """Returns a solver with the same weights that computes every token."""
    return PruningSolver(solver) if isinstance(solver, PruningSolver) else solver


def attend(layer: BertLayer, asking: Tokens, asked: Tokens) -> Tensor:
    """Returns a layer's attention from some tokens to others, with its heads side by side."""
    query, key, value = (
        layer[name](tokens.states).unflatten(2, (layer.heads, -1)).transpose(1, 2)
        for name, tokens in (("query", asking), ("key", asked), ("value", asked))
    )
    mask = asked.present[:, None, None]
    if query.is_cpu and query.dtype == torch.bfloat16:  # There, plain products are three times as fast as the kernel.
        mixed = (query * layer.head_width**-0.5 @ key.mT).masked_fill(~mask, -torch.inf).softmax(dim=3) @ value
    else:
        mixed = functional.scaled_dot_product_attention(query, key, value, mask)
    return mixed.transpose(1, 2).flatten(2)


def take(states: Tensor, places: Tensor) -> Tensor:
    """Returns the states at these places of each row."""
    return states.gather(1, places[..., None].expand(-1, -1, states.shape[2]))


def spread(values: Tensor, tokens: Tokens, length: int, elsewhere: float) -> Tensor:
    """Puts the tokens' values back at their places, as [batch, length, width]."""
    values = values.masked_fill(~tokens.present[..., None], elsewhere)
    whole = values.new_full((len(values), length, values.shape[2]), elsewhere)
    return whole.scatter(1, tokens.places[..., None].expand_as(values), values)
