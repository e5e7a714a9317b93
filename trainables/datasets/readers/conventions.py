"""What a whole file does in its own way: how it counts offsets, and how it marks a question that has no answer."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from trainables.datasets.readers.alignment import is_placeholder

KNOWN_MARKERS = ("CANNOTANSWER", "ANSWERNOTFOUND")
"""Those of QuAC and SubjQA."""
_MARKER_SHAPE = re.compile(r"[A-Z_-]{6,}|[\[<]\S+[\]>]|unknown")


class Stated(NamedTuple):
    context: str
    answer: str
    offset: int


class Counting(NamedTuple):
    """A way to count offsets other than by character."""

    note: str
    width: Callable[[str], int]

    def position(self, context: str, offset: int) -> int:
        """The character that this count calls `offset`."""
        return bisect_left(_ends(self, context), offset + 1)

    def finds(self, stated: Stated) -> bool:
        return _stands_at(stated, self.position(stated.context, stated.offset))


def _utf16_units(character: str) -> int:
    return 1 + (character > "\uffff")


COUNTINGS = (
    Counting("offsets_in_utf16", _utf16_units),
    Counting("offsets_in_bytes", lambda character: len(character.encode())),
    Counting("offsets_without_cr", lambda character: int(character != "\r")),
    Counting("offsets_without_cr", lambda character: _utf16_units(character) * (character != "\r")),
    # A table's line breaks are read as one character, and may have been counted as two.
    Counting("offsets_with_cr", lambda character: 1 + (character == "\n")),
    Counting("offsets_with_cr", lambda character: _utf16_units(character) + (character == "\n")),
)


@lru_cache(maxsize=4)  # a context's questions come together
def _ends(counting: Counting, context: str) -> list[int]:
    return list(accumulate(map(counting.width, context)))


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


def find_marker(contexts: Sequence[str], answers: Iterable[str]) -> str | None:
    """The word that was added to the end of contexts, to be the answer where there is none."""
    for marker in KNOWN_MARKERS:
        if any(context.rstrip().endswith(marker) for context in contexts):
            return marker
    last_words = {context.rsplit(maxsplit=1)[-1] for context in contexts}
    if len(contexts) < 2 or len(last_words) > 1:
        return None
    (word,) = last_words
    is_marker = (is_placeholder(word) or _MARKER_SHAPE.fullmatch(word)) and word in map(str.strip, answers)
    return word if is_marker else None


def without_marker(context: str, marker: str) -> str:
    stripped = context.rstrip()
    return (stripped.removesuffix(marker).rstrip() if stripped.endswith(marker) else "") or context
