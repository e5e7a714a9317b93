"""Settings for tokenizers."""

from typing import Literal

from pydantic import Field

from trainables.core.settings import Settings, switch

PAD, CLS, SEP, MASK = range(4)
SPECIAL_TOKENS = 4
LEARNED = "learned"

Segmentation = Literal["unicode", "basic"]


class SegmentationConfig(Settings):
    segmentation: Segmentation = switch("unicode", former="basic")
    """The rules for words and sentences. `basic` knows spaces, Chinese characters, and a stop before a capital."""


class TokenizerConfig(SegmentationConfig):
    vocab_size: int = Field(5000, ge=SPECIAL_TOKENS + 256)
    split: Literal["words", "whitespace"] = "words"
    lowercase: bool = True


class WordConfig(Settings):
    vectors: str | None = Field(None, min_length=1)
    vector_width: int = Field(100, ge=1)
