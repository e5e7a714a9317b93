"""Names the parts of a BERT-like encoder, so that cutting and converting need not know each architecture."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import nn

from trainables.models.config import BERT_LIKE

BERT_PATHS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "activation": "intermediate.intermediate_act_fn",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}
DISTILBERT_PATHS = {
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "attention_output": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "expand": "ffn.lin1",
    "activation": "ffn.activation",
    "contract": "ffn.lin2",
    "output_norm": "output_layer_norm",
}


class Block(NamedTuple):
    """The attention or the feed-forward half of a layer. Its units are heads or neurons."""

    first: list[nn.Linear]
    last: nn.Linear
    norm: nn.LayerNorm
    units: int

    @property
    def unit_width(self) -> int:
        """The inputs of `last` that go together: the width of a head's values, or 1 for a neuron."""
        return self.last.in_features // self.units


@dataclass(frozen=True)
class BertLayer:
    """One Transformer layer, whose parts are found by the names in `BERT_PATHS`. Layers may differ in width."""

    module: nn.Module
    paths: dict[str, str]
    head_width: int
    """The width of a head's queries and keys. Its values may be narrower."""

    def __getitem__(self, name: str) -> Any:
        """Returns the module of this name."""
        return self.module.get_submodule(self.paths[name])

    @property
    def heads(self) -> int:
        """The number of attention heads that the layer has now."""
        return self["query"].out_features // self.head_width

    @property
    def blocks(self) -> tuple[Block, Block]:
        """The layer's attention and its feed-forward block."""
        projections = [self[name] for name in ("query", "key", "value")]
        return (
            Block(projections, self["attention_output"], self["attention_norm"], self.heads),
            Block([self["expand"]], self["contract"], self["output_norm"], self["expand"].out_features),
        )


def layer_stack(pretrained: Any) -> nn.ModuleList:
    """Returns the list that holds a BERT-like encoder's layers."""
    return (pretrained.transformer if pretrained.config.model_type == "distilbert" else pretrained.encoder).layer


def bert_layers(pretrained: Any) -> list[BertLayer]:
    """Returns the layers of a `transformers` encoder, or none if it is not BERT-like."""
    config = pretrained.config
    if config.model_type not in BERT_LIKE:
        return []
    paths = DISTILBERT_PATHS if config.model_type == "distilbert" else BERT_PATHS
    return [
        BertLayer(each, paths, config.hidden_size // config.num_attention_heads) for each in layer_stack(pretrained)
    ]


def encoder_of(solver: nn.Module) -> Any:
    """Returns the `transformers` encoder inside a solver."""
    return solver.get_submodule("encoder.pretrained")


def blocks(solver: nn.Module) -> list[Block]:
    """Lists a solver's blocks from the bottom up. The even ones are attention."""
    return [block for layer in bert_layers(encoder_of(solver)) for block in layer.blocks]


def widths(solver: nn.Module) -> list[int]:
    """Counts the units of each block."""
    return [block.units for block in blocks(solver)]
