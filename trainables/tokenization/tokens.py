"""Text as arrays of tokens, in the one form that every tokenizer gives."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from trainables.core.storage import Record
from trainables.core.upgrades import TOKENIZER_FORMAT
from trainables.tokenization.config import CLS, PAD, SEP, Segmentation
from trainables.tokenization.words import rows_as_prose, sentence_offsets, word_spans

TOKENIZER_RECORD = "words.json"
PIECES_FILE = "tokenizer.json"

UNMARKED, WITHIN_SENTENCE, STARTS_SENTENCE = range(3)
"""The values of a token's `boundary`. Under the basic rules none is marked, and the tokens tell the sentences."""

TOKEN = np.dtype(
    [
        ("id", "i4"),
        ("start", "i4"),  # These two count the text's characters.
        ("end", "i4"),
        ("word_number", "i4"),  # This counts up along the text.
        ("word", "i4"),  # These two are the `word_hash` of the whole word and of its stem.
        ("stem", "i4"),
        ("shape", "u1"),
        ("rarity", "u1"),
        ("opens", "?"),  # These two say whether an answer may begin, or end, on this token.
        ("closes", "?"),
        ("boundary", "u1"),
    ]
)


@dataclass(frozen=True)
class EncodedTexts:
    """Many texts' tokens end to end: text i is `tokens[bounds[i]:bounds[i + 1]]`."""

    tokens: NDArray[np.void]
    bounds: NDArray[np.int64]

    def __getitem__(self, index: int) -> NDArray[np.void]:
        return self.tokens[self.bounds[index] : self.bounds[index + 1]]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The number of tokens in each text."""
        return np.diff(self.bounds)


@dataclass(frozen=True)
class Markers:
    """The special tokens before, between and after the two texts of a window."""

    opening: Sequence[int] = (CLS,)
    middle: Sequence[int] = (SEP,)
    closing: Sequence[int] = ()
    pad: int = PAD

    @property
    def count(self) -> int:
        """The number of special tokens in one window."""
        return len(self.opening) + len(self.middle) + len(self.closing)


class TokenizerRecord(Record):
    """The start of a tokenizer's `words.json`, which names its kind. A BPE tokenizer names none."""

    stored_as = TOKENIZER_FORMAT
    file_name = TOKENIZER_RECORD

    kind: Literal["words", "hub"] | None = None


class AnyTokenizer(Protocol):
    """What batching and answering need of a tokenizer, be it of subwords, of words or from the hub."""

    @property
    def markers(self) -> Markers:
        """The special tokens that the model expects around a window's two texts."""

    @property
    def size(self) -> int:
        """The number of token ids."""

    def encode(self, texts: Sequence[str]) -> EncodedTexts:
        """Cuts texts into tokens, with the fields of `TOKEN`."""

    def save(self, folder: Path) -> None:
        """Writes the tokenizer's files into a folder."""


def count_within(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Counts from 0 within each of a row of groups, so that the sizes [2, 3] become [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


@dataclass(frozen=True)
class Words:
    """Many texts' words end to end: word i is `distinct[kind[i]]`, and begins at `start[i]` of its text."""

    distinct: list[str]
    kind: NDArray[np.int32]
    start: NDArray[np.int32]
    bounds: NDArray[np.int64]

    @classmethod
    def of(cls, texts: Sequence[str], split: str, segmentation: Segmentation) -> "Words":
        """Cuts texts into words, and numbers the distinct ones."""
        distinct: dict[str, int] = {}
        kinds, starts, bounds = array("i"), array("i"), [0]
        for text in texts:
            for start, end in word_spans(text, split, segmentation):
                kinds.append(distinct.setdefault(text[start:end], len(distinct)))
                starts.append(start)
            bounds.append(len(kinds))
        return cls(list(distinct), np.array(kinds, np.int32), np.array(starts, np.int32), np.array(bounds))


def encode_by_word(
    texts: Sequence[str], split: str, segmentation: Segmentation, spell: Callable[[list[str]], EncodedTexts]
) -> EncodedTexts:
    """Encodes texts by having `spell` tokenize each distinct word once, and copying its tokens to where it occurs."""
    if segmentation != "basic":  # A model that learned from prose has never seen a table's bar.
        texts = list(map(rows_as_prose, texts))
    words = Words.of(texts, split, segmentation)
    spelled = spell(words.distinct)
    pieces = spelled.lengths[words.kind]
    tokens = spelled.tokens.take(np.repeat(spelled.bounds[words.kind], pieces) + count_within(pieces))
    word_start = np.repeat(words.start, pieces)
    tokens["start"] += word_start
    tokens["end"] += word_start
    tokens["word_number"] = np.repeat(np.arange(len(pieces)), pieces)
    encoded = EncodedTexts(tokens, np.concatenate([[0], np.cumsum(pieces)])[words.bounds])
    if segmentation != "basic":
        mark_sentences(encoded, texts, word_start)
    return encoded


def mark_sentences(encoded: EncodedTexts, texts: Sequence[str], word_start: NDArray[np.int32]) -> None:
    """Fills in the tokens' `boundary`. `word_start` is where each token's word begins, as no sentence begins in one."""
    boundary = encoded.tokens["boundary"]
    boundary[:] = WITHIN_SENTENCE
    for text, first, past in zip(texts, encoded.bounds[:-1].tolist(), encoded.bounds[1:].tolist(), strict=True):
        if later := sentence_offsets(text)[1:]:
            at = first + np.searchsorted(word_start[first:past], later)
            boundary[at[(at > first) & (at < past)]] = STARTS_SENTENCE
