"""Byte-level BPE with character offsets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from trainables.core.records import Record
from trainables.core.upgrades import TOKENIZER_FORMAT
from trainables.tokenization.config import TokenizerConfig
from trainables.tokenization.segmentation import find_words
from trainables.tokenization.tokens import (
    PIECES_FILE,
    TOKEN,
    TOKENIZER_RECORD,
    UNMARKED,
    EncodedTexts,
    Markers,
    encode_by_word,
)
from trainables.tokenization.words import learn_rarities, word_features

# The brackets are outside the byte alphabet, so no text can spell a special token.
SPECIAL_NAMES = ["⟨pad⟩", "⟨cls⟩", "⟨sep⟩", "⟨mask⟩"]
WORDS_PER_CALL = 20_000


class BpeRecord(Record):
    """What a BPE tokenizer stores beside its merges."""

    stored_as = TOKENIZER_FORMAT
    file_name = TOKENIZER_RECORD

    config: dict[str, Any]
    rarities: dict[str, int]


@dataclass(frozen=True)
class Tokenizer:
    """Our own byte-level BPE tokenizer, in which a space byte closes each word."""

    markers: ClassVar[Markers] = Markers()

    config: TokenizerConfig
    bpe: tokenizers.Tokenizer
    rarities: dict[str, int]
    """The IDF bucket of each lower-cased word. Words that are not listed are in the rarest."""

    @classmethod
    def learn(cls, config: TokenizerConfig, contexts: Sequence[str], questions: Sequence[str]) -> "Tokenizer":
        """Learns the merges from the contexts and the questions, and the words' IDF buckets from the contexts."""
        learner = _byte_level(models.BPE(), config)
        trainer = trainers.BpeTrainer(
            vocab_size=config.vocab_size,
            special_tokens=SPECIAL_NAMES,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        spaced = (" ".join(find_words(t, config.split, config.segmentation)) + " " for t in (*contexts, *questions))
        learner.train_from_iterator(spaced, trainer)
        # The result gets a fresh wrapper, because the learner would match special tokens' names in users' text.
        return cls(config, _byte_level(learner.model, config), learn_rarities(config, contexts))

    @classmethod
    def load(cls, folder: Path) -> "Tokenizer":
        """Loads the tokenizer that `save` wrote into a folder."""
        record = BpeRecord.read(folder)
        bpe = tokenizers.Tokenizer.from_file(str(folder / PIECES_FILE))
        return cls(TokenizerConfig.from_stored(record.config), bpe, record.rarities)

    def save(self, folder: Path) -> None:
        """Writes the tokenizer's two files into a folder."""
        self.bpe.save(str(folder / PIECES_FILE))
        BpeRecord(config=self.config.model_dump(), rarities=self.rarities).write(folder)

    @property
    def size(self) -> int:
        """The number of token ids. It is below `vocab_size` if the training text ran out of pairs to merge."""
        return self.bpe.get_vocab_size()

    def encode(self, texts: Sequence[str]) -> EncodedTexts:
        """Cuts texts into subword tokens, each with its characters' offsets and its word's features."""
        return encode_by_word(texts, self.config.split, self.config.segmentation, self._spell)

    def words_of(self, text: str) -> tuple[str, ...]:
        """Returns a text's words, which are equal for two texts exactly when their tokens are."""
        config = self.config
        return tuple(find_words(text.lower() if config.lowercase else text, config.split, config.segmentation))

    def rewrite(self, text: str, tokens: NDArray[np.void], new_ids: Sequence[int]) -> str:
        """Returns the text with its tokens exchanged. Capitals stay in place, or their loss would mark the result."""
        decoder, parts, reached = decoders.ByteLevel(), [], 0
        for (old_id, start, end), new_id in zip(tokens[["id", "start", "end"]].tolist(), new_ids, strict=True):
            piece, original = decoder.decode([self.bpe.id_to_token(new_id) or ""]), text[max(start, reached) : end]
            reached = end  # The bytes of one character share its offsets.
            letters = original if new_id == old_id else piece.strip().replace("\ufffd", "")
            if self.config.lowercase and original[:1].isupper():
                letters = letters[:1].upper() + letters[1:]
            parts.append(letters + " " * piece.endswith(" "))
        return " ".join("".join(parts).split())

    def _spell(self, distinct: list[str]) -> EncodedTexts:
        rows, bounds = [], [0]
        for first in range(0, len(distinct), WORDS_PER_CALL):
            some = distinct[first : first + WORDS_PER_CALL]
            for word, encoding in zip(some, self.bpe.encode_batch([f"{word} " for word in some]), strict=True):
                features = word_features(word, self.rarities)
                for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
                    end = min(end, len(word))  # The closing space is not in the text.
                    rows.append((token, start, end, 0, *features, *self._edges(start, end, len(word)), UNMARKED))
                bounds.append(len(rows))
        return EncodedTexts(np.array(rows, dtype=TOKEN), np.array(bounds))

    def _edges(self, start: int, end: int, word_length: int) -> tuple[bool, bool]:
        visible = start < end
        if self.config.split == "whitespace":  # Punctuation clings to these words, so answers may cut them.
            return visible, visible
        return start == 0, visible and end == word_length


def _byte_level(model: models.Model, config: TokenizerConfig) -> tokenizers.Tokenizer:
    bpe = tokenizers.Tokenizer(model)
    if config.lowercase:
        bpe.normalizer = normalizers.Lowercase()
    bpe.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(" ", behavior="merged_with_previous"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return bpe
