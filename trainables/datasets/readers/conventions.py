"""What a whole file does in its own way: how it counts offsets, and how it marks a question that has no answer."""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from os.path import commonprefix
from typing import NamedTuple

from trainables.datasets.readers.placeholders import placeholder
from trainables.tokenization.segmentation import joins_a_word

KNOWN_MARKERS = ("CANNOTANSWER", "ANSWERNOTFOUND")
"""Those of QuAC and SubjQA."""
LONGEST_MARKER = 50
_MARKER_SHAPE = re.compile(r"[A-Z_-]{6,}|[\[<].+[\]>]")
HAYSTACK_WINDOW = 300
"""Haystack's CSV keeps so many characters on each side of an answer, and the offset in the whole document."""


class Stated(NamedTuple):
    context: str
    answer: str
    offset: int


class Counting(NamedTuple):
    """A way to count offsets other than by character."""

    note: str
    widths: Callable[[str], Iterable[int]]
    """What each character of a context adds to the count."""
    most: float = math.inf
    """The offset that a larger one becomes, where contexts were cut around their answers."""

    def position(self, context: str, offset: int) -> int:
        """The character that this count calls `offset`."""
        return bisect_left(_ends(self, context), min(offset, self.most) + 1)

    def finds(self, stated: Stated) -> bool:
        return _stands_at(stated, self.position(stated.context, stated.offset))


def _utf16_units(character: str) -> int:
    return 1 + (character > "\uffff")


def _each(width: Callable[[str], int]) -> Callable[[str], Iterable[int]]:
    return partial(map, width)


def _word_starts(context: str) -> Iterable[int]:
    return (before.isspace() and not character.isspace() for before, character in pairwise(f" {context}"))


def _with_cr(character: str) -> int:
    return 1 + (character == "\n")


UTF16 = Counting("offsets_in_utf16", _each(_utf16_units))
COUNTINGS = (
    UTF16,
    Counting("offsets_in_bytes", _each(lambda character: len(character.encode()))),
    Counting("offsets_without_cr", _each(lambda character: int(character != "\r"))),
    Counting("offsets_without_cr", _each(lambda character: _utf16_units(character) * (character != "\r"))),
    # A table's line breaks are read as one character, and may have been counted as two.
    Counting("offsets_with_cr", _each(_with_cr)),
    Counting("offsets_with_cr", _each(lambda character: _utf16_units(character) + (character == "\n"))),
    Counting("offsets_in_words", _word_starts),
    *(Counting("offsets_in_document", _each(width), HAYSTACK_WINDOW) for width in (len, _with_cr)),
)


@lru_cache(maxsize=4)  # a context's questions come together
def _ends(counting: Counting, context: str) -> list[int]:
    return list(accumulate(counting.widths(context)))


def _stands_at(stated: Stated, position: int) -> bool:
    return stated.context.startswith((stated.answer, stated.answer.strip()), position)


def find_counting(answers: Iterable[Stated]) -> Counting | None:
    """The count that explains most of a file's wrong offsets, and leaves more of them right than it found."""
    right: list[Stated] = []
    wrong: list[Stated] = []
    for stated in answers:
        if _stands_at(stated, stated.offset):
            right.append(stated)
        elif stated.answer.strip() in stated.context:
            wrong.append(stated)
    best, best_gain = None, 0
    for counting in COUNTINGS:
        mended = sum(map(counting.finds, wrong))
        if 2 * mended > len(wrong) and mended > best_gain:
            gain = mended - sum(not counting.finds(stated) for stated in right)
            if gain > best_gain:
                best, best_gain = counting, gain
    _ends.cache_clear()
    return best


def shared_endings(contexts: Sequence[str], answers: Iterable[str]) -> list[str]:
    """The answers that every context ends with, the longest first."""
    if len(contexts) < 2:
        return []
    tails = {context.rstrip()[-LONGEST_MARKER:] for context in contexts}
    shared = commonprefix([tail[::-1] for tail in tails])[::-1]  # noqa: RUF071 (these are no paths)
    endings = {answer for answer in map(str.strip, answers) if shared.endswith(answer)}
    whole = (
        ending
        for ending in endings
        if not any(joins_a_word(before[-1] + ending[0]) for tail in tails if (before := tail.removesuffix(ending)))
    )
    return sorted(whole, key=len, reverse=True)


def find_marker(contexts: Sequence[str], endings: Iterable[str]) -> str | None:
    """What was added to the end of contexts, to be the answer where there is none."""
    for marker in KNOWN_MARKERS:
        if any(context.rstrip().endswith(marker) for context in contexts):
            return marker
    return next((each for each in endings if placeholder(each) or _MARKER_SHAPE.fullmatch(each)), None)


def without_marker(context: str, marker: str) -> str:
    stripped = context.rstrip()
    return (stripped.removesuffix(marker).rstrip() if stripped.endswith(marker) else "") or context
