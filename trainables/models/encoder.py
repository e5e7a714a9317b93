"""Our Transformer encoder and its inputs: the words that a question shares with its context, and word vectors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from trainables.models.config import EncoderConfig
from trainables.tokenization.config import PAD
from trainables.tokenization.tokenizers import FIRST_WORD
from trainables.tokenization.words import IDF_BUCKETS, IDF_OF_BUCKET, NO_SHAPE, SHAPES

NO_MATCH, STEM_MATCH, EXACT_MATCH = range(3)
MATCH_KINDS = 3

OVERLAP_FEATURES = 12
NEARNESS_SCALES = (3.0, 12.0)
"""The distances, in tokens, over which the weight of a nearby question word fades."""
USUAL_MISSING_WEIGHT = 10.0

LEARNED_STD = 0.1
"""The standard deviation of the word vectors that start at random."""
INITIAL_STD = 0.02
"""The standard deviation of a new layer's weights."""


def match_features(batch: Mapping[str, Tensor]) -> Tensor:
    """Returns each token's kind of match on the other side, crossed with its word's IDF bucket, [batch, length]."""
    kind = torch.where(_on_other_side(batch, "stem"), STEM_MATCH, NO_MATCH)
    kind = torch.where(_on_other_side(batch, "word"), EXACT_MATCH, kind)
    return kind * IDF_BUCKETS + batch["rarity"]


def _on_other_side(batch: Mapping[str, Tensor], field: str) -> Tensor:
    # Identities are positive, so with the question's negated, a match is a value's opposite.
    signed = torch.where(batch["in_question"], -batch[field], batch[field])
    ordered = signed.sort(dim=1).values
    nearest = torch.searchsorted(ordered, -signed).clamp(max=signed.shape[1] - 1)
    return (ordered.gather(1, nearest) == -signed) & (signed != 0)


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
    weight = torch.stack([(batch["rarity"] == level) * each for level, each in enumerate(IDF_OF_BUCKET)]).sum(dim=0)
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


@dataclass(frozen=True)
class WordTable:
    """The shape of a table of word vectors, as a saved model records it."""

    words: int
    width: int
    frozen: bool


class WordVectors(nn.Module):
    """An embedding of whole words, which is either frozen or learned."""

    def __init__(self, table: WordTable) -> None:
        super().__init__()
        self.table = table
        self.vectors = nn.Parameter(LEARNED_STD * torch.randn(table.words, table.width), not table.frozen)
        # Markers and the unknown word are in no vector file, so theirs are always learned.
        self.markers = nn.Parameter(LEARNED_STD * torch.randn(FIRST_WORD, table.width))

    @classmethod
    def starting_from(cls, vectors: NDArray[np.float32] | None, words: int, learned_width: int) -> "WordVectors":
        """Makes a frozen table of the given vectors or, without any, a random one that is learned."""
        if vectors is None:
            return cls(WordTable(words, learned_width, frozen=False))
        module = cls(WordTable(words, vectors.shape[1], frozen=True))
        module.vectors.copy_(torch.from_numpy(vectors))
        return module

    def forward(self, ids: Tensor) -> Tensor:
        """Looks up the vector of each token id."""
        markers = functional.embedding(ids.clamp(max=FIRST_WORD - 1), self.markers)
        return torch.where((ids < FIRST_WORD)[..., None], markers, functional.embedding(ids, self.vectors))


class MatchInputs(NamedTuple):
    """What a question shares with its context. Pretraining has none, as they would give masked words away."""

    matches: Tensor | None = None
    overlaps: Tensor | None = None
    counterparts: Tensor | None = None

    @classmethod
    def of(cls, batch: Mapping[str, Tensor], config: EncoderConfig) -> "MatchInputs":
        """Computes from a batch those of the inputs that the config turns on."""
        matches = match_features(batch) if config.match_embedding else None
        if not (config.overlap_features or config.alignment):
            return cls(matches)
        shared = shared_words(batch)
        return cls(
            matches,
            overlap_features(batch, shared) if config.overlap_features else None,
            counterparts(shared) if config.alignment else None,
        )


NO_MATCHES = MatchInputs()


class Encoder(nn.Module):
    """Our Transformer encoder: paper 1's form, with each of our changes as a setting."""

    def __init__(self, config: EncoderConfig, vocab_size: int, words: WordVectors | None = None) -> None:
        super().__init__()
        self.config, self.vocab_size, self.words = config, vocab_size, words
        width = config.width
        self.tokens = nn.Embedding(vocab_size, width) if words is None else nn.Linear(words.table.width, width)
        self.positions = nn.Embedding(config.max_positions, width) if config.positions == "learned" else None
        self.segments = nn.Embedding(2, width) if config.segment_embedding else None
        self.shapes = nn.Embedding(SHAPES, width) if config.shape_embedding else None
        self.matches = nn.Embedding(MATCH_KINDS * IDF_BUCKETS, width) if config.match_embedding else None
        self.overlaps = nn.Linear(OVERLAP_FEATURES, width, bias=False) if config.overlap_features else None
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(config.dropout)
        self.apply(initialise)

    def forward(
        self,
        ids: Tensor,
        in_context: Tensor,
        shapes: Tensor | None,
        matching: MatchInputs = NO_MATCHES,
        padded: bool = True,
    ) -> Tensor:
        """Turns ids, [batch, length], into states, [batch, length, width]. Unpadded, attention is at its fastest."""
        if shapes is None:  # In a corrupted text, hiding only some would show which tokens were replaced.
            shapes = torch.full_like(ids, NO_SHAPE)
        hidden = self.tokens(ids if self.words is None else self.words(ids))
        for table, indices in ((self.segments, in_context), (self.shapes, shapes), (self.matches, matching.matches)):
            if table is not None and indices is not None:
                hidden = hidden + table(indices.int())
        if self.overlaps is not None and matching.overlaps is not None:
            hidden = hidden + self.overlaps(matching.overlaps)
        if self.positions is not None:
            hidden = hidden + self.positions.weight[: ids.shape[1]]
        hidden = hidden * self.config.embedding_scale
        if self.config.norm == "post":
            hidden = self.norm(hidden)
        hidden = self.dropout(hidden)

        present = ids != PAD if padded else None
        rotation = rotations(self.config, ids.shape[1], ids.device) if self.positions is None else None
        for block in self.blocks:
            hidden = block(hidden, present, rotation, matching.counterparts)
        return self.norm(hidden) if self.config.norm == "pre" else hidden


class Block(nn.Module):
    """One Transformer block: self-attention and a feed-forward network, each with a residual connection."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        # These are plain attributes, which the compiler takes for constants.
        self.is_pre_norm, self.head_width = config.norm == "pre", config.head_width
        width, taps, inner = config.width, config.convolution_width, config.width * config.feed_forward_ratio
        self.convolution = nn.Conv2d(width, width, (1, taps), padding=(0, taps // 2), groups=width) if taps else None
        self.attention_norm = nn.LayerNorm(width)
        self.attention_in = nn.Linear(width, 3 * width)
        self.attention = Attention(config.dropout)
        self.attention_out = nn.Linear(width, width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.feed_forward = nn.Sequential(nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width))
        self.dropout = nn.Dropout(config.dropout)
        self.align = nn.Linear(width, width, bias=False) if config.alignment else None

    def forward(self, hidden: Tensor, present: Tensor | None, rotation: Tensor | None, linked: Tensor | None) -> Tensor:
        """Returns the next states. `present` masks padding, and `linked` holds the weights of the alignment head."""
        text = self._convolved(self.attention_norm(hidden) if self.is_pre_norm else hidden, present)
        # Each is [batch, length, heads, head_width].
        query, key, value = self.attention_in(text).unflatten(-1, (3, -1, self.head_width)).unbind(2)
        if rotation is not None:
            query, key = rotate(query, rotation), rotate(key, rotation)
        # At an unusual dropout this call is not compiled. In a nested function it would cut the block in four.
        attended = self.attention(query, key, value, present)
        output = self.attention_out(attended)
        if self.align is not None and linked is not None:
            # This is one more head, whose attention is given: each word looks at itself on the other side.
            output = output + self.align(linked @ text)
        hidden = hidden + self.dropout(output)
        if self.is_pre_norm:
            return hidden + self.dropout(self.feed_forward(self.feed_forward_norm(hidden)))
        hidden = self.attention_norm(hidden)
        return self.feed_forward_norm(hidden + self.dropout(self.feed_forward(hidden)))

    def _convolved(self, hidden: Tensor, present: Tensor | None) -> Tensor:
        if self.convolution is None:
            return hidden
        # Padding is zeroed so that a score does not depend on the rest of its batch.
        return hidden + convolve(hidden if present is None else hidden * present[..., None], self.convolution)


class Attention(nn.Module):
    """Scaled dot-product attention. It is a module of its own, so that the fast path can find it."""

    is_causal = False
    """The attribute, as in `transformers`, by which the fast path knows a module that hands dropout to the kernel."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout

    def forward(self, query: Tensor, key: Tensor, value: Tensor, present: Tensor | None) -> Tensor:
        """Attends with inputs of [batch, length, heads, head_width], and returns the heads side by side."""
        query, key, value = (each.transpose(1, 2) for each in (query, key, value))
        mask = None if present is None else present[:, None, None, :]
        return attend(query, key, value, mask, self.dropout if self.training else 0.0).transpose(1, 2).flatten(2)


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """Computes scaled dot-product attention over [batch, heads, length, head_width], where `mask` is true."""
    if not (query.requires_grad and query.is_cpu and query.dtype == torch.bfloat16):
        return functional.scaled_dot_product_attention(query, key, value, mask, dropout)
    # In bf16 on a CPU, the backward pass of torch's fused kernel takes several times as long as these products.
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    if mask is not None:
        scores = scores + torch.where(mask, 0.0, -torch.inf).to(scores.dtype)
    return functional.dropout(scores.softmax(dim=-1), dropout) @ value


def convolve(text: Tensor, convolution: nn.Conv2d) -> Tensor:
    """Applies a depthwise convolution along the tokens of [batch, length, width]."""
    if not torch.compiler.is_compiling():
        # Seen as a channels-last image, [batch, length, width] is convolved without a copy.
        return convolution(text[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
    # As shifted products it fuses with its neighbours.
    taps, length = convolution.weight.flatten(1).unbind(1), text.shape[1]
    padded = functional.pad(text, (0, 0, len(taps) // 2, len(taps) // 2))
    products = (padded[:, at : at + length] * tap for at, tap in enumerate(taps))
    return sum(products, cast(Tensor, convolution.bias))


def rotations(config: EncoderConfig, length: int, device: torch.device) -> Tensor:
    """Returns the rotary positions as cosine and sine, [length, 1, head_width / 2, 2]."""
    pairs = torch.arange(0, config.head_width, 2, device=device)
    speeds = (pairs * (-math.log(config.rotary_base) / config.head_width)).exp()
    angles = torch.arange(length, device=device)[:, None, None] * speeds
    return torch.stack([angles.cos(), angles.sin()], dim=-1)


def rotate(heads: Tensor, rotation: Tensor) -> Tensor:
    """Applies rotary positions to queries or keys, by turning each pair of their values."""
    pairs = heads.float().unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # The compiler cannot fuse complex numbers.
        (x, y), (cosine, sine) = pairs.unbind(-1), rotation.unbind(-1)
        turned = torch.stack([x * cosine - y * sine, x * sine + y * cosine], dim=-1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotation))
    return turned.flatten(-2).to(heads.dtype)


def initialise(module: nn.Module) -> None:
    """Gives a layer small normal weights and a zero bias, as BERT does. It is for `nn.Module.apply`."""
    if isinstance(module, nn.Linear | nn.Embedding):
        nn.init.normal_(module.weight, std=INITIAL_STD)
    if isinstance(module, nn.Linear | nn.Conv2d) and module.bias is not None:
        nn.init.zeros_(module.bias)
