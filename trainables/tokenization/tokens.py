"""Text as arrays of tokens, in the one form that every tokenizer gives."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from trainables.tokenization.config import CLS, PAD, SEP, Segmentation
from trainables.tokenization.segmentation import rows_as_prose, sentence_offsets, word_spans

TOKENIZER_RECORD = "words.json"
PIECES_FILE = "tokenizer.json"

UNMARKED, WITHIN_SENTENCE, STARTS_SENTENCE = range(3)
"""A token's `boundary`. Under the basic rules none is marked, and sentences are told from the tokens themselves."""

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


@dataclass(frozen=True)
class Words:
    """Many texts' words end to end: word i is `distinct[kind[i]]`, and begins at `start[i]` of its text."""

    distinct: list[str]
    kind: NDArray[np.int32]
    start: NDArray[np.int32]
    bounds: NDArray[np.int64]

    @classmethod
    def of(cls, texts: Sequence[str], split: str, segmentation: Segmentation) -> "Words":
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
    """Spells each distinct word once, then copies its tokens to where the word occurs."""
    if segmentation != "basic":  # a model that learned from prose has never seen a bar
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
    """Fills in `boundary`. `word_start` is where each token's word begins, so that no sentence begins inside one."""
    boundary = encoded.tokens["boundary"]
    boundary[:] = WITHIN_SENTENCE
    for text, first, past in zip(texts, encoded.bounds[:-1].tolist(), encoded.bounds[1:].tolist(), strict=True):
        if later := sentence_offsets(text)[1:]:
            at = first + np.searchsorted(word_start[first:past], later)
            boundary[at[(at > first) & (at < past)]] = STARTS_SENTENCE
