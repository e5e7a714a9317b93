"""One token a word, with its characters."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import ClassVar

import numpy as np

from trainables.core.errors import InputError
from trainables.tokenization.config import SPECIAL_TOKENS, Segmentation, TokenizerConfig
from trainables.tokenization.segmentation import find_words
from trainables.tokenization.tokens import TOKEN, UNMARKED, EncodedTexts, Markers, TokenizerRecord, encode_by_word
from trainables.tokenization.words import learn_rarities, word_features

UNKNOWN = SPECIAL_TOKENS
FIRST_WORD = UNKNOWN + 1
LEAST_COVERAGE = 0.02
CHARACTERS_PER_WORD = 16
CHARACTERS = 256
"""The number of character ids, which are padding, the unknown character and the alphabet."""
UNKNOWN_CHARACTER, FIRST_CHARACTER = 1, 2
WORD_TOKEN = np.dtype([*TOKEN.descr, ("characters", "u1", (CHARACTERS_PER_WORD,))])


class WordTokenizer(TokenizerRecord):
    """A tokenizer that gives one token for each word, with the word's characters. Its fields are stored as they are."""

    markers: ClassVar[Markers] = Markers()

    split: str
    lowercase: bool
    vocabulary: list[str]
    alphabet: str
    rarities: dict[str, int]
    segmentation: Segmentation

    @classmethod
    def learn(
        cls,
        config: TokenizerConfig,
        contexts: Sequence[str],
        questions: Sequence[str],
        with_vectors: Mapping[str, int] | None = None,
    ) -> "WordTokenizer":
        """Learns a vocabulary of the commonest training words.

        With vectors, it takes every training word that has one, and the first words of the vector file.
        """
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
            kind="words",
            split=config.split,
            lowercase=lowercase,
            vocabulary=vocabulary,
            alphabet=alphabet,
            rarities=learn_rarities(config, contexts),
            segmentation=config.segmentation,
        )

    def save(self, folder: Path) -> None:
        """Writes the tokenizer's one file into a folder."""
        self.write(folder)

    @property
    def size(self) -> int:
        """The number of token ids."""
        return FIRST_WORD + len(self.vocabulary)

    def encode(self, texts: Sequence[str]) -> EncodedTexts:
        """Cuts texts into words, each with its id, its characters and its features."""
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
            rows.append((token, 0, len(word), 0, *word_features(word, self.rarities), True, True, UNMARKED, characters))
        return EncodedTexts(np.array(rows, dtype=WORD_TOKEN), np.arange(len(rows) + 1))


def _spellings(word: str) -> list[str]:
    return [word, word.lower(), word.capitalize(), word.upper()]
