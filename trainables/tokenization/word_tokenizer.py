"""One token a word, with its characters."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from trainables.core.errors import InputError
from trainables.core.formats import TOKENIZER_FORMAT
from trainables.core.storage import write_record
from trainables.tokenization import words
from trainables.tokenization.config import SPECIAL_TOKENS, Segmentation, TokenizerConfig
from trainables.tokenization.segmentation import find_words
from trainables.tokenization.tokens import TOKEN, TOKENIZER_RECORD, UNMARKED, EncodedTexts, Markers, encode_by_word

UNKNOWN = SPECIAL_TOKENS
FIRST_WORD = UNKNOWN + 1
LEAST_COVERAGE = 0.02
CHARACTERS_PER_WORD = 16
CHARACTERS = 256
"""Padding, the unknown character, and the alphabet."""
UNKNOWN_CHARACTER, FIRST_CHARACTER = 1, 2
WORD_TOKEN = np.dtype([*TOKEN.descr, ("characters", "u1", (CHARACTERS_PER_WORD,))])


@dataclass(frozen=True)
class WordTokenizer:
    markers: ClassVar[Markers] = Markers()

    split: str
    lowercase: bool
    vocabulary: list[str]
    alphabet: str
    rarities: dict[str, int]
    segmentation: Segmentation = "unicode"

    @classmethod
    def learn(
        cls,
        config: TokenizerConfig,
        contexts: Sequence[str],
        questions: Sequence[str],
        with_vectors: Mapping[str, int] | None = None,
    ) -> "WordTokenizer":
        """The commonest training words; or every one that has a vector, and the vector file's first words."""
        texts = (*contexts, *questions)
        counts = Counter(word for text in texts for word in find_words(text, config.split, config.segmentation))
        lowercase = config.lowercase and with_vectors is None
        characters: Counter[str] = Counter()
        forms: Counter[str] = Counter()
        for word, count in counts.items():
            forms[word.lower() if lowercase else word] += count
            for character in word:
                characters[character] += count
        if with_vectors is None:
            # A word seen once is left unknown, so that the unknown word's vector is trained too.
            vocabulary = [word for word, count in forms.most_common(config.vocab_size - FIRST_WORD) if count > 1]
        else:
            found = [next((form for form in _spellings(word) if form in with_vectors), None) for word in forms]
            covered = sum(count for count, form in zip(forms.values(), found, strict=True) if form) / forms.total()
            if covered < LEAST_COVERAGE:
                raise InputError(f"only {covered:.1%} of the training text has a vector. Name vectors of its language.")
            vocabulary = list(dict.fromkeys([*filter(None, found), *islice(with_vectors, config.vocab_size)]))
        alphabet = "".join(character for character, _ in characters.most_common(CHARACTERS - FIRST_CHARACTER))
        return cls(
            config.split, lowercase, vocabulary, alphabet, words.learn_rarities(config, contexts), config.segmentation
        )

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "WordTokenizer":
        stored = (record[key] for key in ("split", "lowercase", "vocabulary", "alphabet", "rarities"))
        split, lowercase, vocabulary, alphabet, rarities = stored
        return cls(split, lowercase, vocabulary, alphabet, rarities, record.get("segmentation", "basic"))

    def save(self, folder: Path) -> None:
        write_record(folder / TOKENIZER_RECORD, TOKENIZER_FORMAT, {"kind": "words", **asdict(self)})

    @property
    def size(self) -> int:
        return FIRST_WORD + len(self.vocabulary)

    def encode(self, texts: Sequence[str]) -> EncodedTexts:
        return encode_by_word(texts, self.split, self.segmentation, self._spell)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary, FIRST_WORD)}

    def _spell(self, distinct: list[str]) -> EncodedTexts:
        codes = {character: code for code, character in enumerate(self.alphabet, FIRST_CHARACTER)}
        rows = []
        for word in distinct:
            forms = [word.lower()] if self.lowercase else _spellings(word)
            token = next((self._ids[form] for form in forms if form in self._ids), UNKNOWN)
            characters = [codes.get(character, UNKNOWN_CHARACTER) for character in word[:CHARACTERS_PER_WORD]]
            characters += [0] * (CHARACTERS_PER_WORD - len(characters))
            rows.append(
                (token, 0, len(word), 0, *words.features(word, self.rarities), True, True, UNMARKED, characters)
            )
        return EncodedTexts(np.array(rows, dtype=WORD_TOKEN), np.arange(len(rows) + 1))


def _spellings(word: str) -> Iterator[str]:
    yield from (word, word.lower(), word.capitalize(), word.upper())
