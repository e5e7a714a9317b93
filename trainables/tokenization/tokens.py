"""Text as arrays of tokens, in the one form that every tokenizer gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from trainables.tokenization.config import CLS, PAD, SEP
from trainables.tokenization.words import WORD_PATTERNS

TOKENIZER_RECORD = "words.json"
PIECES_FILE = "tokenizer.json"

TOKEN = np.dtype(
    [
        ("id", "i4"),
        ("start", "i4"),  # characters of the text
        ("end", "i4"),
        ("word_number", "i4"),  # counts up along the text
        ("word", "i4"),  # words.identity of the whole word, and of its first letters
        ("stem", "i4"),
        ("shape", "u1"),
        ("rarity", "u1"),
        ("opens", "?"),  # an answer may begin, or end, on this token
        ("closes", "?"),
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
        return len(self.opening) + len(self.middle) + len(self.closing)


class AnyTokenizer(Protocol):
    @property
    def markers(self) -> Markers: ...

    @property
    def size(self) -> int: ...

    def encode(self, texts: Sequence[str]) -> EncodedTexts: ...

    def save(self, folder: Path) -> None: ...


def count_within(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """[2, 3] becomes [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def encode_by_word(texts: Sequence[str], split: str, spell: Callable[[list[str]], EncodedTexts]) -> EncodedTexts:
    """Spells each distinct word once, then copies its tokens to where the word occurs."""
    find_words = WORD_PATTERNS[split].finditer
    distinct: dict[str, int] = {}
    kinds, starts, word_bounds = [], [], [0]
    for text in texts:
        for found in find_words(text):
            kinds.append(distinct.setdefault(found[0], len(distinct)))
            starts.append(found.start())
        word_bounds.append(len(kinds))
    spelled = spell(list(distinct))
    kind = np.array(kinds, dtype=np.int64)
    pieces = spelled.lengths[kind]
    tokens = spelled.tokens.take(np.repeat(spelled.bounds[kind], pieces) + count_within(pieces))
    word_start = np.repeat(np.array(starts, dtype=np.int32), pieces)
    tokens["start"] += word_start
    tokens["end"] += word_start
    tokens["word_number"] = np.repeat(np.arange(len(kind)), pieces)
    return EncodedTexts(tokens, np.concatenate([[0], np.cumsum(pieces)])[word_bounds])
