"""The settings of tokenizers and word vectors, and the ids of the special tokens."""

from typing import Literal

from pydantic import Field

from trainables.core.settings import Settings, switch

PAD, CLS, SEP, MASK = range(4)
SPECIAL_TOKENS = 4
LEARNED = "learned"

Segmentation = Literal["unicode", "basic"]


class SegmentationConfig(Settings):
    """The setting for how text is cut into words and sentences."""

    segmentation: Segmentation = switch("unicode", former="basic")
    """The rules for words and sentences. `basic` knows spaces, Chinese characters, and a stop before a capital."""


class TokenizerConfig(SegmentationConfig):
    """The settings of a tokenizer that is learned from the training text."""

    vocab_size: int = Field(5000, ge=SPECIAL_TOKENS + 256)
    """The size of the vocabulary. For BPE it counts the 256 bytes and the four special tokens."""
    split: Literal["words", "whitespace"] = "words"
    """How text is cut before it is tokenized: into `words` and punctuation, or only at `whitespace`."""
    lowercase: bool = True
    """Whether text is put in lower case before it is tokenized."""


class WordConfig(Settings):
    """The settings of a model that reads whole words through word vectors."""

    vectors: str | None = Field(None, min_length=1)
    """The word vectors: `learned`, a GloVe name such as `glove.6B.100d`, or a file. Null means BPE in their place."""
    vector_width: int = Field(100, ge=1)
    """The width of word vectors that are learned."""
