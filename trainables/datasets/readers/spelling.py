"""The ways in which a typed answer differs from the same words in its context."""

import html
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

Span = tuple[int, int]

_ALIKE = {
    **dict.fromkeys("'\"`\u00b4\u02bc\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u00ab\u00bb\u2032\u2033", "'"),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-"),
    "\u2044": "/",
    # Haystack's annotation tool writes these for the angle brackets in an answer.
    "\u2039": "<",
    "\u203a": ">",
}
_QUOTES = "".join(each for each, plain in _ALIKE.items() if plain == "'") + "\u300c\u300d\u300e\u300f"
_STOPS = ".,;:!?\u2026\u3002\uff0c\uff01\uff1f\u0964\u06d4"


def spellings(answer: str) -> Iterator[str]:
    """The answer, and then what is left without HTML's escapes, a closing stop, and the quotes around it."""
    yield answer
    plain = html.unescape(answer)
    unstopped = plain.rstrip(_STOPS).rstrip()
    unquoted = unstopped.strip(_QUOTES).strip()
    for each in dict.fromkeys((plain, unstopped, unquoted, unquoted.rstrip(_STOPS).rstrip())):
        if each and each != answer:
            yield each


def exact_occurrences(answer: str, context: str) -> Iterator[Span]:
    start = context.find(answer)
    while start >= 0:
        yield start, start + len(answer)
        start = context.find(answer, start + 1)


def loose_occurrences(answer: str, context: str) -> Iterator[Span]:
    """Whatever the spacing, letter case, Unicode form, invisible characters and kinds of quotes and dashes."""
    if not (sought := "".join(map(_plain, answer))):
        return
    plain, origins = _plain_with_origins(context)
    for start, end in exact_occurrences(sought, plain):
        # One character may have become several, and the answer must take all of them.
        if (start == 0 or origins[start - 1] != origins[start]) and origins[end - 1] != origins[end]:
            yield origins[start], origins[end - 1] + 1


@lru_cache(maxsize=4)  # a context's questions come together
def _plain_with_origins(text: str) -> tuple[str, list[int]]:
    pieces = list(map(_plain, text))
    return "".join(pieces), [*(index for index, piece in enumerate(pieces) for _ in piece), len(text)]


@lru_cache(maxsize=2**14)
def _plain(character: str) -> str:
    parts = _ALIKE.get(character) or unicodedata.normalize("NFKD", character).casefold()
    return "".join(
        _ALIKE.get(each, each) for each in parts if not each.isspace() and unicodedata.category(each) != "Cf"
    )
