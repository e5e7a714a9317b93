"""Splitting text into words, and what the encoder is told about a word."""

import zlib

import regex

# Scripts written without spaces get one word a character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
WORD_PATTERNS = {
    "words": regex.compile(rf"[\w--[{_UNSPACED}]]+|[^\s\x1c-\x1f]", regex.V1),
    "whitespace": regex.compile(r"[^\s\x1c-\x1f]+"),
}

NO_SHAPE, LOWER, CAPITALISED, DIGIT = range(4)
SHAPES = 4
STEM_LETTERS = 5
RARITY_BOUNDS = (0.1, 0.01, 0.001)
"""A word's rarity is how many of these its share of the training contexts falls below."""
RARITIES = len(RARITY_BOUNDS) + 1


def shape(word: str) -> int:
    if any(character.isdigit() for character in word):
        return DIGIT
    return CAPITALISED if word[0].isupper() else LOWER


def rarity(share_of_contexts: float) -> int:
    return sum(share_of_contexts < bound for bound in RARITY_BOUNDS)


def identity(word: str) -> int:
    """A positive 31-bit hash, so that words are compared on the device and unseen ones match too."""
    return zlib.crc32(word.lower().encode()) % (2**31 - 1) + 1
