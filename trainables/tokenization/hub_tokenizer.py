"""A pretrained encoder's own tokenizer, with its pieces placed in our words."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import tokenizers
from numpy.typing import NDArray

from trainables.tokenization.config import Segmentation
from trainables.tokenization.tokens import (
    PIECES_FILE,
    TOKEN,
    EncodedTexts,
    Markers,
    TokenizerRecord,
    Words,
    mark_sentences,
)
from trainables.tokenization.words import UNKNOWN_RARITY, identity, stem

TEXTS_PER_CALL = 2000


class HubTokenizerRecord(TokenizerRecord):
    """What a hub tokenizer stores beside its own `tokenizer.json`."""

    markers: Markers
    segmentation: Segmentation


@dataclass(frozen=True)
class HubTokenizer:
    """A pretrained encoder's own tokenizer, with each of its pieces placed in one of our words."""

    pieces: tokenizers.Tokenizer
    markers: Markers
    segmentation: Segmentation = "unicode"

    def __post_init__(self) -> None:
        self.pieces.no_truncation()
        self.pieces.no_padding()
        self.pieces.encode_special_tokens = True  # "[SEP]" in a user's text is only text.

    @classmethod
    def around(cls, pieces: tokenizers.Tokenizer, pad: int) -> "HubTokenizer":
        """Wraps a checkpoint's tokenizer. The markers are read off an encoded pair, so any model's layout is kept."""
        pair = cls(pieces, Markers()).pieces.encode("a", "b")
        first, second = ([at for at, text in enumerate(pair.sequence_ids) if text == side] for side in (0, 1))
        ids = pair.ids
        return cls(pieces, Markers(ids[: first[0]], ids[first[-1] + 1 : second[0]], ids[second[-1] + 1 :], pad))

    @classmethod
    def load(cls, folder: Path) -> "HubTokenizer":
        """Loads the tokenizer that `save` wrote into a folder."""
        record = HubTokenizerRecord.read(folder)
        return cls(tokenizers.Tokenizer.from_file(str(folder / PIECES_FILE)), record.markers, record.segmentation)

    def save(self, folder: Path) -> None:
        """Writes the tokenizer's two files into a folder."""
        self.pieces.save(str(folder / PIECES_FILE))
        HubTokenizerRecord(kind="hub", markers=self.markers, segmentation=self.segmentation).write(folder)

    @property
    def size(self) -> int:
        """The number of token ids."""
        return self.pieces.get_vocab_size()

    def encode(self, texts: Sequence[str]) -> EncodedTexts:
        """Cuts texts into the encoder's pieces, and marks those at which a word, and so an answer, may begin or end."""
        parts = [self._encode(texts[first : first + TEXTS_PER_CALL]) for first in range(0, len(texts), TEXTS_PER_CALL)]
        tokens, lengths = map(np.concatenate, zip(*parts, strict=True))
        return EncodedTexts(tokens, np.concatenate([[0], np.cumsum(lengths)]))

    def _encode(self, texts: Sequence[str]) -> tuple[NDArray[np.void], NDArray[np.int64]]:
        encodings = self.pieces.encode_batch(list(texts), add_special_tokens=False)
        lengths = np.array([len(encoding) for encoding in encodings])
        tokens = np.zeros(lengths.sum(), dtype=TOKEN)
        tokens["id"] = list(chain.from_iterable(encoding.ids for encoding in encodings))
        offsets = np.array([span for encoding in encodings for span in encoding.offsets], dtype=int).reshape(-1, 2)
        # Joined, all the texts' pieces are placed by one search. A last word keeps that search in bounds.
        sizes = np.array([len(text) + 1 for text in texts])
        origin = np.repeat(np.cumsum(sizes) - sizes, lengths)
        found = Words.of([*texts, "."], "words", self.segmentation)
        word_start = found.start + np.repeat(np.append(0, np.cumsum(sizes)), np.diff(found.bounds))
        words = np.stack([word_start, word_start + np.array(list(map(len, found.distinct)))[found.kind]], axis=1)
        start, end = (offsets + origin[:, None]).T
        first_word = np.searchsorted(words[:, 1], start, side="right")
        last_word = np.searchsorted(words[:, 0], end, side="left") - 1
        tokens["word_number"] = first_word

        # The encoder reads none of this, but focus does.
        tokens["stem"] = np.array([identity(stem(word)) for word in found.distinct])[found.kind[first_word]]
        tokens["rarity"] = UNKNOWN_RARITY
        mark_sentences(EncodedTexts(tokens, np.append(0, np.cumsum(lengths))), texts, word_start[first_word] - origin)

        # Some pieces take in the space before them, and some are nothing but space.
        visible = np.flatnonzero((first_word <= last_word) & (start < end))
        first_word, last_word = first_word[visible], last_word[visible]
        start[visible] = np.maximum(start[visible], words[first_word, 0])
        end[visible] = np.minimum(end[visible], words[last_word, 1])
        tokens["start"], tokens["end"] = start - origin, end - origin
        tokens["opens"][visible] = first_word > np.append(-1, last_word[:-1])
        tokens["closes"][visible] = last_word < np.append(first_word[1:], len(words))
        return tokens, lengths
