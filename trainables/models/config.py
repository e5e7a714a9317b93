"""The models' settings. The encoder's defaults are the tuned recipe; the `paper` scale turns them off."""

from typing import Literal, Self

from pydantic import Field, model_validator

from trainables.batching.config import WindowConfig
from trainables.core.settings import Settings

EnsembleRule = Literal["gated", "weighted"]
FROM_RANDOM_WEIGHTS = {"model": [None]}
"""Starting weights bring their own shape."""


class EncoderConfig(Settings):
    used_when = {
        **dict.fromkeys(("layers", "width", "head_width", "feed_forward_ratio", "norm"), FROM_RANDOM_WEIGHTS),
        **dict.fromkeys(("positions", "convolution_width", "embedding_scale", "alignment"), FROM_RANDOM_WEIGHTS),
        **dict.fromkeys(("segment_embedding", "shape_embedding", "match_embedding"), FROM_RANDOM_WEIGHTS),
        **dict.fromkeys(("overlap_features", "answerability_head"), FROM_RANDOM_WEIGHTS),
        "rotary_base": {"positions": ["rotary"], **FROM_RANDOM_WEIGHTS},
        "max_positions": {"positions": ["learned"], **FROM_RANDOM_WEIGHTS},
    }

    layers: int = Field(3, ge=1)
    width: int = Field(64, ge=2)
    head_width: int = Field(64, ge=2, multiple_of=2)
    feed_forward_ratio: int = Field(4, ge=1)
    dropout: float = Field(0.0, ge=0, lt=1)
    norm: Literal["pre", "post"] = "pre"
    positions: Literal["rotary", "learned"] = "rotary"
    rotary_base: float = Field(1000.0, gt=1)
    max_positions: int = Field(512, ge=16)
    convolution_width: int = Field(5, ge=0)
    embedding_scale: float = Field(4.0, gt=0)
    segment_embedding: bool = True
    shape_embedding: bool = True
    match_embedding: bool = True
    overlap_features: bool = True
    alignment: bool = True
    answerability_head: bool = True

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.width % self.head_width:
            raise ValueError(f"width {self.width} must be a multiple of head_width {self.head_width}")
        if self.convolution_width and self.convolution_width % 2 == 0:
            raise ValueError(f"convolution_width {self.convolution_width} must be odd, or 0 for none")
        return self

    def check_length(self, key: str, length: int) -> None:
        if self.positions == "learned" and length > self.max_positions:
            raise ValueError(
                f"{key} {length} is above max_positions {self.max_positions}, the limit of learned positions"
            )

    def check_windows(self, windows: WindowConfig) -> None:
        self.check_length("window_length", windows.window_length)
        if self.positions == "learned" and windows.crop_length not in (None, windows.window_length):
            raise ValueError(
                f"crop_length {windows.crop_length} would leave learned positions up to window_length "
                f"{windows.window_length} untrained. Set crop_length to null"
            )


class BidafConfig(Settings):
    used_when = {
        **dict.fromkeys(("width", "characters", "match_embedding"), FROM_RANDOM_WEIGHTS),
        "character_width": {"characters": [True], **FROM_RANDOM_WEIGHTS},
    }

    width: int = Field(100, ge=1)
    dropout: float = Field(0.2, ge=0, lt=1)
    characters: bool = False
    character_width: int = Field(64, ge=1)
    match_embedding: bool = False
