"""What the encoder is told about a word."""

import unicodedata
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence

import regex

from trainables.tokenization.config import TokenizerConfig
from trainables.tokenization.segmentation import find_words

NO_SHAPE, LOWER, CAPITALISED, DIGIT = range(4)
SHAPES = 4
STEM_LETTERS = 5
RARITY_BOUNDS = (0.1, 0.01, 0.001)
"""A word's rarity is how many of these its share of the training contexts falls below."""
RARITIES = len(RARITY_BOUNDS) + 1
UNKNOWN_RARITY = RARITIES
"""That of every word to a hub tokenizer, which has counted none."""
RARITY_WEIGHTS = (0.7, 3.5, 5.5, 7.0)
"""About the inverse document frequency of a word of each rarity."""
ENDING = regex.compile(r"(?<=\p{L}{3})(?:ies|ied|ing|e[sd]|(?<!s)s|[ey])$")


def shape(word: str) -> int:
    if any(character.isdigit() for character in word):
        return DIGIT
    return CAPITALISED if word[0].isupper() else LOWER


def rarity(share_of_contexts: float) -> int:
    return sum(share_of_contexts < bound for bound in RARITY_BOUNDS)


def learn_rarities(config: TokenizerConfig, contexts: Sequence[str]) -> dict[str, int]:
    """By lower-cased word. The rarest words are left out."""
    distinct = (set(find_words(text.lower(), config.split, config.segmentation)) for text in contexts)
    occurrences = Counter(word for words in distinct for word in words)
    rarities = {word: rarity(count / len(contexts)) for word, count in sorted(occurrences.items())}
    return {word: level for word, level in rarities.items() if level < RARITIES - 1}


def features(word: str, rarities: Mapping[str, int]) -> tuple[int, int, int, int]:
    """A token's fields `word`, `stem`, `shape` and `rarity`."""
    return identity(word), identity(stem(word)), shape(word), rarities.get(word.lower(), RARITIES - 1)


def stem(word: str) -> str:
    """The first letters, without accents or an English ending."""
    if not word.isascii():
        word = "".join(part for part in unicodedata.normalize("NFKD", word) if not unicodedata.combining(part))
    return ENDING.sub("", word.lower())[:STEM_LETTERS]


def identity(word: str) -> int:
    """A positive 31-bit hash, so that words are compared on the device and unseen ones match too."""
    return zlib.crc32(word.lower().encode()) % (2**31 - 1) + 1
