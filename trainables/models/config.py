"""What describes a model without torch: the networks' settings, the kinds of saved model, and `model.json`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_serializer, model_validator

from trainables.batching.config import WindowConfig
from trainables.core.settings import Settings
from trainables.core.storage import Record
from trainables.core.upgrades import MODEL_FORMAT, Json

EnsembleRule = Literal["gated", "weighted"]
FROM_RANDOM_WEIGHTS = {"model": [None]}
"""The condition for a setting of a network's shape to take effect, as starting weights bring their own shape."""

MODEL_RECORD = "model.json"
BERT_LIKE = ("bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta")
"""The model types whose layers are attention and then a feed-forward block, each followed by a layer norm."""


class EncoderConfig(Settings):
    """The shape of Spantune's own Transformer encoder.

    The defaults add features that help a small encoder to match a question with its context, and the `paper` scale
    turns them off. `match_embedding`, `overlap_features` and `alignment` are off during masked pretraining, where they
    would give the masked words away.
    """

    used_when = {
        **dict.fromkeys(("layers", "width", "head_width", "feed_forward_ratio", "norm"), FROM_RANDOM_WEIGHTS),
        **dict.fromkeys(("positions", "convolution_width", "embedding_scale", "alignment"), FROM_RANDOM_WEIGHTS),
        **dict.fromkeys(("segment_embedding", "shape_embedding", "match_embedding"), FROM_RANDOM_WEIGHTS),
        **dict.fromkeys(("overlap_features", "answerability_head"), FROM_RANDOM_WEIGHTS),
        "rotary_base": {"positions": ["rotary"], **FROM_RANDOM_WEIGHTS},
        "max_positions": {"positions": ["learned"], **FROM_RANDOM_WEIGHTS},
    }

    layers: int = Field(3, ge=1)
    """The number of Transformer blocks."""
    width: int = Field(64, ge=2)
    """The width of each token's hidden state."""
    head_width: int = Field(64, ge=2, multiple_of=2)
    """The width of each attention head. It must divide `width`."""
    feed_forward_ratio: int = Field(4, ge=1)
    """The width of the feed-forward layers, as a multiple of `width`."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The dropout rate of the embeddings, the attention weights and each sublayer's output."""
    norm: Literal["pre", "post"] = "pre"
    """Whether layer normalisation comes before each sublayer (`pre`) or after it (`post`)."""
    positions: Literal["rotary", "learned"] = "rotary"
    """How positions are encoded: by `rotary` embeddings, or by a `learned` vector for each position."""
    rotary_base: float = Field(1000.0, gt=1)
    """The base of the wavelengths of rotary positions."""
    max_positions: int = Field(512, ge=16)
    """The number of learned positions, and so the longest window that they allow."""
    convolution_width: int = Field(5, ge=0)
    """The width in tokens of a depthwise convolution, added to each attention's input. It is odd, or 0 for none."""
    embedding_scale: float = Field(4.0, gt=0)
    """The factor by which the sum of the embeddings is multiplied."""
    segment_embedding: bool = True
    """Whether an embedding tells each token if it is in the question or the context."""
    shape_embedding: bool = True
    """Whether an embedding tells if a token's word is in lower case, is capitalised or holds digits."""
    match_embedding: bool = True
    """Whether an embedding tells how rare a word is, and if it occurs in both the question and the context.

    Words also match by their stem, which is the first five letters without accents or an English ending.
    """
    overlap_features: bool = True
    """Whether each token gets twelve numbers on how much of the question stands in its sentence and around it."""
    alignment: bool = True
    """Whether each block has a fixed attention head that links equal words of the question and the context."""
    answerability_head: bool = True
    """Whether a small network decides if there is an answer. Without it, position 0 competes with the spans."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.width % self.head_width:
            raise ValueError(f"width {self.width} must be a multiple of head_width {self.head_width}")
        if self.convolution_width and self.convolution_width % 2 == 0:
            raise ValueError(f"convolution_width {self.convolution_width} must be odd, or 0 for none")
        return self

    def check_length(self, key: str, length: int) -> None:
        """Raises ValueError if the setting `key` asks for more tokens than there are learned positions."""
        if self.positions == "learned" and length > self.max_positions:
            raise ValueError(
                f"{key} {length} is above max_positions {self.max_positions}, the limit of learned positions"
            )

    def check_windows(self, windows: WindowConfig) -> None:
        """Raises ValueError if these windows need learned positions that the encoder lacks or would never train."""
        self.check_length("window_length", windows.window_length)
        if self.positions == "learned" and windows.crop_length not in (None, windows.window_length):
            raise ValueError(
                f"crop_length {windows.crop_length} would leave learned positions up to window_length "
                f"{windows.window_length} untrained. Set crop_length to null"
            )


class BidafConfig(Settings):
    """The shape of BiDAF.

    BiDAF follows the starter code of Stanford's CS224N, except that "no answer" is a learned marker and that long
    contexts are read in windows.
    """

    used_when = {
        **dict.fromkeys(("width", "characters", "match_embedding"), FROM_RANDOM_WEIGHTS),
        "character_width": {"characters": [True], **FROM_RANDOM_WEIGHTS},
    }

    width: int = Field(100, ge=1)
    """The width of the words' projection, and of each direction of each LSTM."""
    dropout: float = Field(0.2, ge=0, lt=1)
    """The dropout rate of the word vectors, each LSTM's output and the attention's inputs."""
    characters: bool = False
    """Whether a CNN over each word's first 16 characters is joined to the word's vector."""
    character_width: int = Field(64, ge=1)
    """The width of each character's embedding."""
    match_embedding: bool = False
    """Whether words get the same match feature as in Spantune's own encoder."""


@dataclass(frozen=True)
class ModelKind:
    """A kind of saved model, and what it can do. The name is stored in `model.json`, so it can never change."""

    name: str
    answers: bool = True
    is_classifier: bool = False
    predicts_tokens: bool = False
    needs_transformers: bool = False


KINDS = {
    kind.name: kind
    for kind in (
        ModelKind("language_model", answers=False, predicts_tokens=True),
        ModelKind("replacement_detector", answers=False, predicts_tokens=True),
        ModelKind("span_selector", answers=False),
        ModelKind("encoder_solver"),
        ModelKind("bidaf_solver"),
        ModelKind("bidaf_classifier", is_classifier=True),
        ModelKind("hub_solver", needs_transformers=True),
        ModelKind("hub_classifier", is_classifier=True, needs_transformers=True),
        ModelKind("transformers_solver", needs_transformers=True),
        ModelKind("ensemble"),
    )
}
ENSEMBLE, TRANSFORMERS_SOLVER = KINDS["ensemble"], KINDS["transformers_solver"]


def _kind_named(kind: str | ModelKind) -> ModelKind:
    return KINDS[kind] if isinstance(kind, str) else kind


class ModelRecord(Record, extra="allow"):
    """The content of `model.json`: a saved model's kind, the shape of its parts and its rule for answering."""

    stored_as = MODEL_FORMAT
    file_name = MODEL_RECORD

    kind: Annotated[ModelKind, BeforeValidator(_kind_named)]
    rule: Json | None
    """How the model reads and when it answers. None for a model that was only pretrained."""

    @property
    def shape(self) -> Json:
        """The configs of the model's parts, by name. They are all the keys beside `kind` and `rule`."""
        return self.model_extra or {}

    @model_serializer
    def _in_stored_order(self) -> Json:
        """Keeps the order of the keys, because a model's files are the key of the studies that start from it."""
        return {"kind": self.kind.name, **self.shape, "rule": self.rule}

    def with_rule(self, **changes: float | bool | Json) -> Self:
        """Returns a copy of the record with these changes to its rule, such as a new `threshold`."""
        return self.model_copy(update={"rule": (self.rule or {}) | changes})

    @property
    def threshold(self) -> float:
        """The log-odds of an answer above which the model answers."""
        if self.rule is None:
            raise TypeError("a model that was only pretrained has no threshold")
        return self.rule["threshold"]


def count_frozen(asked: int | None, layers: int) -> int:
    """Returns how many of a model's layers `frozen_layers` freezes: a quarter for None, and never the top one."""
    return layers // 4 if asked is None else min(asked, max(0, layers - 1))


def is_bert_like(folder: Path) -> bool:
    """Tells whether a folder holds the weights of a BERT-like reader or bare encoder, which can be cut."""
    file = folder / "config.json"  # Neither a classifier nor an export without its weights has one.
    return file.exists() and json.loads(file.read_bytes()).get("model_type") in BERT_LIKE


def is_saved_model(folder: Path) -> bool:
    """Tells whether a folder holds one of our models, as opposed to a bare `transformers` checkpoint."""
    return (folder / MODEL_RECORD).exists()
