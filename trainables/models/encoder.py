"""A Transformer encoder: paper 1's form, with each of our changes as a switch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.data.config import PAD
from trainables.data.words import NO_SHAPE, RARITIES, SHAPES
from trainables.models.config import EncoderConfig
from trainables.models.matching import MATCH_KINDS

INITIAL_STD = 0.02


class Encoder(nn.Module):
    def __init__(self, config: EncoderConfig, vocab_size: int) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.tokens = nn.Embedding(vocab_size, width)
        self.positions = nn.Embedding(config.max_positions, width) if config.positions == "learned" else None
        self.segments = nn.Embedding(2, width) if config.segment_embedding else None
        self.shapes = nn.Embedding(SHAPES, width) if config.shape_embedding else None
        self.matches = nn.Embedding(MATCH_KINDS * RARITIES, width) if config.match_embedding else None
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(config.dropout)
        self.apply(initialise)

    def forward(
        self,
        ids: Tensor,
        in_context: Tensor,
        shapes: Tensor | None,
        matches: Tensor | None = None,
        padded: bool = True,
    ) -> Tensor:
        """[batch, length] to [batch, length, width]. Without padding, attention takes its fastest kernel."""
        if shapes is None:  # for a corrupted text, where hiding only some would show which tokens were replaced
            shapes = torch.full_like(ids, NO_SHAPE)
        hidden = self.tokens(ids)
        for table, indices in ((self.segments, in_context), (self.shapes, shapes), (self.matches, matches)):
            if table is not None and indices is not None:
                hidden = hidden + table(indices.int())
        if self.positions is not None:
            hidden = hidden + self.positions.weight[: ids.shape[1]]
        hidden = hidden * self.config.embedding_scale
        if self.config.norm == "post":
            hidden = self.norm(hidden)
        hidden = self.dropout(hidden)

        present = ids != PAD if padded else None
        rotation = rotations(self.config, ids.shape[1], ids.device) if self.positions is None else None
        for block in self.blocks:
            hidden = block(hidden, present, rotation)
        return self.norm(hidden) if self.config.norm == "pre" else hidden


class Block(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        width, taps, inner = config.width, config.convolution_width, config.width * config.feed_forward_ratio
        self.convolution = nn.Conv2d(width, width, (1, taps), padding=(0, taps // 2), groups=width) if taps else None
        self.attention_norm = nn.LayerNorm(width)
        self.attention_in = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.feed_forward = nn.Sequential(nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width))
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, hidden: Tensor, present: Tensor | None, rotation: Tensor | None) -> Tensor:
        if self.config.norm == "pre":
            hidden = hidden + self.dropout(self._attend(self.attention_norm(hidden), present, rotation))
            return hidden + self.dropout(self.feed_forward(self.feed_forward_norm(hidden)))
        hidden = self.attention_norm(hidden + self.dropout(self._attend(hidden, present, rotation)))
        return self.feed_forward_norm(hidden + self.dropout(self.feed_forward(hidden)))

    def _attend(self, hidden: Tensor, present: Tensor | None, rotation: Tensor | None) -> Tensor:
        if self.convolution is not None:
            # Padding is zeroed so that a score does not depend on the rest of its batch.
            text = hidden if present is None else hidden * present[..., None]
            # Seen as a channels-last image, [batch, length, width] is convolved without a copy.
            hidden = hidden + self.convolution(text[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
        # Each is [batch, length, heads, head_width].
        query, key, value = self.attention_in(hidden).unflatten(-1, (3, -1, self.config.head_width)).unbind(2)
        if rotation is not None:
            query, key = rotate(query, rotation), rotate(key, rotation)
        attended = functional.scaled_dot_product_attention(
            query.transpose(1, 2),
            key.transpose(1, 2),
            value.transpose(1, 2),
            attn_mask=None if present is None else present[:, None, None, :],
            dropout_p=self.config.dropout if self.training else 0.0,
        )
        return self.attention_out(attended.transpose(1, 2).flatten(2))


def rotations(config: EncoderConfig, length: int, device: torch.device) -> Tensor:
    """Rotary positions as unit complex numbers, [length, 1, head_width / 2]."""
    speeds = config.rotary_base ** (-torch.arange(0, config.head_width, 2, device=device) / config.head_width)
    angles = torch.arange(length, device=device)[:, None, None] * speeds
    return torch.polar(torch.ones_like(angles), angles)


def rotate(heads: Tensor, rotation: Tensor) -> Tensor:
    pairs = torch.view_as_complex(heads.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotation).flatten(-2).to(heads.dtype)


def initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Linear | nn.Embedding):
        nn.init.normal_(module.weight, std=INITIAL_STD)
    if isinstance(module, nn.Linear | nn.Conv2d) and module.bias is not None:
        nn.init.zeros_(module.bias)
