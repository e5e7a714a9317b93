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
"""The document frequencies that divide the IDF buckets. A word's bucket is how many of these it falls below."""
RARITIES = len(RARITY_BOUNDS) + 1
UNKNOWN_RARITY = RARITIES
"""The IDF bucket of every word to a hub tokenizer, which has counted none."""
RARITY_WEIGHTS = (0.7, 3.5, 5.5, 7.0)
"""The typical inverse document frequency of a word in each bucket."""
ENDING = regex.compile(r"(?<=\p{L}{3})(?:ies|ied|ing|e[sd]|(?<!s)s|[ey])$")


def shape(word: str) -> int:
    """Tells whether a word holds a digit, is capitalised or is in lower case."""
    if any(character.isdigit() for character in word):
        return DIGIT
    return CAPITALISED if word[0].isupper() else LOWER


def idf_bucket(share_of_contexts: float) -> int:
    """Returns the bucket of a word that occurs in this share of the training contexts, from 0 for the commonest."""
    return sum(share_of_contexts < bound for bound in RARITY_BOUNDS)


def learn_rarities(config: TokenizerConfig, contexts: Sequence[str]) -> dict[str, int]:
    """Returns the IDF bucket of each lower-cased word in the contexts. Words of the rarest bucket are left out."""
    distinct = (set(find_words(text.lower(), config.split, config.segmentation)) for text in contexts)
    occurrences = Counter(word for words in distinct for word in words)
    rarities = {word: idf_bucket(count / len(contexts)) for word, count in sorted(occurrences.items())}
    return {word: level for word, level in rarities.items() if level < RARITIES - 1}


def word_features(word: str, rarities: Mapping[str, int]) -> tuple[int, int, int, int]:
    """Returns the fields `word`, `stem`, `shape` and `rarity` for the tokens of a word."""
    return identity(word), identity(stem(word)), shape(word), rarities.get(word.lower(), RARITIES - 1)


def stem(word: str) -> str:
    """Returns a word's first letters in lower case, without accents or an English ending."""
    if not word.isascii():
        word = "".join(part for part in unicodedata.normalize("NFKD", word) if not unicodedata.combining(part))
    return ENDING.sub("", word.lower())[:STEM_LETTERS]


def identity(word: str) -> int:
    """Returns a word's positive 31-bit hash, by which words are compared on the device, unseen ones too."""
    return zlib.crc32(word.lower().encode()) % (2**31 - 1) + 1
