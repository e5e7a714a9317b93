"""Settings for tokenizers."""

from typing import Literal

from pydantic import Field

from trainables.core.settings import Settings

PAD, CLS, SEP, MASK = range(4)
SPECIAL_TOKENS = 4
LEARNED = "learned"


class TokenizerConfig(Settings):
    vocab_size: int = Field(5000, ge=SPECIAL_TOKENS + 256)
    split: Literal["words", "whitespace"] = "words"
    lowercase: bool = True


class WordConfig(Settings):
    vectors: str | None = Field(None, min_length=1)
    vector_width: int = Field(100, ge=1)
