"""Finds the characters of an answer in its context, also where the answer is spelled a little differently."""

import html
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise
from math import fsum

import regex

from trainables.tokenization.words import Span, find_words, joins_a_word, sentence_offsets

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

NEARBY_CHARACTERS = 100
NEARBY_SHARE = 0.05
"""The share of an offset by which it may be wrong. Offsets in bytes, or with other line ends, drift along a context."""
SLIP = 3
"""The most characters by which an offset may be wrong and still select a part of a word."""
PART_OF_WORD_DISTANCE = 20
"""The number of characters by which a match inside a word must be nearer, to be preferred to a whole word."""
LONG_ANSWER_WORDS = 4
"""The number of words from which an answer does not match by chance, even if it was selected a letter short."""
MOST_OCCURRENCES = 50
FIRST_MENTION = 1.0
"""The bonus of an answer's first occurrence, which people tend to mark.

It equals one word that only one sentence has.
"""
YES_OR_NO = {"yes", "no"}

# These are matched against the text on both sides of an answer's edge, with \0 at the edge.
_TENS, _UNITS = "(twen|thir|for|fif|six|seven|eigh|nine)ty", "(one|two|three|four|five|six|seven|eight|nine)"
_IN_NUMBER = regex.compile(rf"(?i)\d(\0[.,:]?|[.,:]\0)\d|{_TENS}(\0-|-\0){_UNITS}")
_BEFORE_FOOTNOTE = regex.compile(r"\.\d+\0\.\d")  # In "It is 2.2.9 The next", the 9 is a footnote.
_IN_COMPOUND = regex.compile(
    r"\w(\0[-/\u2010-\u2013]|[-/\u2010-\u2013]\0)\w|\d\0%|[-\u2212\p{Sc}]\0\d|\d(\0\p{Zs}|\p{Zs}\0)\d{3}\b"
)
_UNIT_OR_CLITIC = regex.compile(r"\d\0\p{L}|[\p{Arabic}\p{Hebrew}]\0")
_ENDS_A_REPLY = regex.compile(r"(?i)[ \t]*($|[^\w \t-]|-\s|(yes|no)\b)")


def _spellings(answer: str) -> Iterator[str]:
    """Yields the answer, and then what is left of it without HTML escapes, a closing stop and surrounding quotes."""
    yield answer
    plain = html.unescape(answer)
    unstopped = plain.rstrip(_STOPS).rstrip()
    unquoted = unstopped.strip(_QUOTES).strip()
    for each in dict.fromkeys((plain, unstopped, unquoted, unquoted.rstrip(_STOPS).rstrip())):
        if each and each != answer:
            yield each


def _exact_occurrences(answer: str, context: str) -> Iterator[Span]:
    start = context.find(answer)
    while start >= 0:
        yield start, start + len(answer)
        start = context.find(answer, start + 1)


def _loose_occurrences(answer: str, context: str) -> Iterator[Span]:
    """Yields the answer's spans, ignoring spacing, case, Unicode form, invisible characters and styles of marks."""
    if not (sought := "".join(map(_plain, answer))):
        return
    plain, origins = _plain_with_origins(context)
    for start, end in _exact_occurrences(sought, plain):
        # One character may have become several, and the answer must take all of them.
        if (start == 0 or origins[start - 1] != origins[start]) and origins[end - 1] != origins[end]:
            yield origins[start], origins[end - 1] + 1


@lru_cache(maxsize=4)  # The questions on one context come together.
def _plain_with_origins(text: str) -> tuple[str, list[int]]:
    """Returns the normalised text, and for each of its characters the index in the original."""
    pieces = list(map(_plain, text))
    return "".join(pieces), [*(index for index, piece in enumerate(pieces) for _ in piece), len(text)]


@lru_cache(maxsize=2**14)
def _plain(character: str) -> str:
    parts = _ALIKE.get(character) or unicodedata.normalize("NFKD", character).casefold()
    return "".join(
        _ALIKE.get(each, each) for each in parts if not each.isspace() and unicodedata.category(each) != "Cf"
    )


class Fit(IntEnum):
    """How well an occurrence of an answer lines up with the words around it. Lower values are better."""

    ALONE = 0
    """The occurrence is made of whole words."""
    IN_COMPOUND = 1
    """The occurrence is a part of a compound, as "Paris" in "Paris-based"."""
    IN_WORD = 2
    """The occurrence is a plausible part of a word, as "12" in "12km", or "red fox" in "red foxes"."""
    BY_CHANCE = 3
    """The occurrence is a coincidence, as "red" in "covered", or "5" in "2.5"."""


def locate(answer: str, context: str, stated_start: int) -> Span | None:
    """Finds the answer at its stated offset, or else the nearest occurrence. Returns None if none is convincing."""
    stripped = answer.strip()
    if context.startswith(stripped, stated_start):
        return stated_start, stated_start + len(stripped)
    return next(filter(None, (_nearest(each, context, stated_start) for each in _spellings(stripped))), None)


def best_occurrences(answer: str, context: str) -> list[Span]:
    """Finds the occurrences of an answer that fit best, in the closest spelling.

    So "art" finds the word, and not the inside of "party".
    """
    best: list[Span] = []
    best_fit = Fit.BY_CHANCE
    for spelling in _spellings(answer.strip()):
        for occurrences in (_exact_occurrences, _loose_occurrences):
            by_fit: dict[Fit, list[Span]] = {fit: [] for fit in Fit}
            for span in occurrences(spelling, context):
                # The "no" of "There is no gate" does not answer whether the gate is open.
                if spelling.lower() not in YES_OR_NO or _ENDS_A_REPLY.match(context, span[1]):
                    by_fit[_fit(span, context, spelling)].append(span)
                if len(by_fit[Fit.ALONE]) == MOST_OCCURRENCES:
                    break
            if by_fit[Fit.ALONE]:
                return by_fit[Fit.ALONE]
            if (fit := next((fit for fit in Fit if by_fit[fit]), best_fit)) < best_fit:
                best, best_fit = by_fit[fit], fit
    return best


def likeliest_span(spans: list[Span], context: str, question: str) -> Span:
    """Chooses the span whose sentence shares most words with the question. Words that few sentences have weigh more."""
    if len(spans) == 1:
        return spans[0]
    starts, sentences, frequency = _sentences(context)
    asked = set(_words(question))

    def shared(span: Span) -> float:
        sentence = sentences[bisect_right(starts, span[0]) - 1]
        return fsum(1 / frequency[word] for word in asked & sentence) + FIRST_MENTION * (span == spans[0])

    return max(spans, key=shared)


def occurs_as_words(answer: str, context: str) -> bool:
    """Tells whether the answer stands in the context as whole words, in any of its spellings."""
    return any(_fit(span, context, answer) < Fit.IN_WORD for span in best_occurrences(answer, context))


def is_yes_or_no(answer: str) -> bool:
    """Tells whether the answer is yes, no, true or false."""
    return any(each.lower() in {*YES_OR_NO, "true", "false"} for each in _spellings(answer.strip()))


def as_in_context(answer: str, context: str) -> str:
    """Respells an answer with the context's own quotes, dashes and accents.

    A prediction is cut from the context, and scoring would tell the two spellings apart.
    """
    if answer.strip() in context or not (spans := best_occurrences(answer, context)):
        return answer
    found = context[slice(*spans[0])]
    return answer if "".join(found.lower().split()) == "".join(answer.lower().split()) else found


def in_unicode_form_of(context: str, answer: str) -> str:
    """Converts an answer to the context's Unicode form, NFC or NFD. The forms look alike, but a mismatch scores 0."""
    if answer.isascii() or answer in context:
        return answer
    forms = (unicodedata.normalize(form, answer) for form in ("NFC", "NFD"))
    return next((form for form in forms if form.strip() in context), answer)


def _nearest(answer: str, context: str, stated_start: int) -> Span | None:
    """Finds the occurrence nearest to the offset.

    Far from the offset only a sole occurrence counts, as others are guesses.
    """
    reach, whole = max(NEARBY_CHARACTERS, NEARBY_SHARE * stated_start), set()
    for occurrences in (_exact_occurrences, _loose_occurrences):
        nearby = []
        for span in occurrences(answer, context):
            distance, fit = abs(span[0] - stated_start), _fit(span, context, answer)
            if distance <= (SLIP if fit is Fit.BY_CHANCE else reach):
                nearby.append((distance + PART_OF_WORD_DISTANCE * (fit >= Fit.IN_WORD), span))
            if fit < Fit.IN_WORD:
                whole.add(span)
        if nearby:
            return min(nearby)[1]
    return whole.pop() if len(whole) == 1 else None


def _fit(span: Span, context: str, answer: str) -> Fit:
    words = len(answer.split())
    fit = max(_fit_of_edge(context, span[0], has_ending=False), _fit_of_edge(context, span[1], has_ending=words > 1))
    return min(fit, Fit.IN_WORD) if words >= LONG_ANSWER_WORDS else fit


def _fit_of_edge(context: str, edge: int, has_ending: bool) -> Fit:
    """Judges one edge of an occurrence.

    With `has_ending`, letters after it count as an ending that the answer omits.
    """
    before, after = context[max(0, edge - 8) : edge], context[edge : edge + 8]
    around = f"{before}\0{after}"
    if _IN_NUMBER.search(around):
        return Fit.IN_WORD if _BEFORE_FOOTNOTE.search(around) else Fit.BY_CHANCE
    if before and after and joins_a_word(before[-1] + after[0]):
        return Fit.IN_WORD if has_ending or _UNIT_OR_CLITIC.search(around) else Fit.BY_CHANCE
    return Fit.IN_COMPOUND if _IN_COMPOUND.search(around) else Fit.ALONE


@lru_cache(maxsize=4)  # The questions on one context come together.
def _sentences(context: str) -> tuple[list[int], list[set[str]], Counter[str]]:
    """Returns the start and the words of each sentence, and the number of sentences that hold each word."""
    starts = sentence_offsets(context)
    sentences = [set(_words(context[start:end])) for start, end in pairwise([*starts, len(context)])]
    return starts, sentences, Counter(word for each in sentences for word in each)


def _words(text: str) -> list[str]:
    return [word for word in find_words(text.lower()) if word[0].isalnum()]
