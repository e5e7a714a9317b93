"""Finding an answer's characters in its context."""

import unicodedata
from bisect import bisect_right
from collections import Counter
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise
from math import fsum

import regex

from trainables.datasets.readers.spelling import Span, exact_occurrences, loose_occurrences, spellings
from trainables.tokenization.segmentation import find_words, joins_a_word, sentence_offsets

NEARBY_CHARACTERS = 100
NEARBY_SHARE = 0.05
"""Offsets that were counted in bytes, or with other line ends, drift along the context."""
SLIP = 3
"""An offset that is at most so far off still vouches for a part of a word."""
PART_OF_WORD_DISTANCE = 20
"""So much nearer must the inside of a word be, to be preferred to a whole one."""
LONG_ANSWER_WORDS = 4
"""So many words do not match by chance, even where they were selected a letter short."""
MOST_OCCURRENCES = 50
FIRST_MENTION = 1.0
"""People tend to mark the first occurrence, so a later one must lead by more than a word of its sentence alone."""
YES_OR_NO = {"yes", "no"}

# These are matched against the text on both sides of an answer's edge, with \0 at the edge.
_TENS, _UNITS = "(twen|thir|for|fif|six|seven|eigh|nine)ty", "(one|two|three|four|five|six|seven|eight|nine)"
_IN_NUMBER = regex.compile(rf"(?i)\d(\0[.,:]?|[.,:]\0)\d|{_TENS}(\0-|-\0){_UNITS}")
_BEFORE_FOOTNOTE = regex.compile(r"\.\d+\0\.\d")  # as in "It is 2.2.9 The next"
_IN_COMPOUND = regex.compile(
    r"\w(\0[-/\u2010-\u2013]|[-/\u2010-\u2013]\0)\w|\d\0%|[-\u2212\p{Sc}]\0\d|\d(\0\p{Zs}|\p{Zs}\0)\d{3}\b"
)
_UNIT_OR_CLITIC = regex.compile(r"\d\0\p{L}|[\p{Arabic}\p{Hebrew}]\0")
_ENDS_A_REPLY = regex.compile(r"(?i)[ \t]*($|[^\w \t-]|-\s|(yes|no)\b)")


class Fit(IntEnum):
    """How an occurrence lies among the words around it, the best first."""

    ALONE = 0
    IN_COMPOUND = 1
    """As "Paris" in "Paris-based"."""
    IN_WORD = 2
    """As "12" in "12km", or "red fox" in "red foxes"."""
    BY_CHANCE = 3
    """As "red" in "covered", or "5" in "2.5"."""


def locate(answer: str, context: str, stated_start: int) -> Span | None:
    """The occurrence at the stated offset, or else the nearest."""
    stripped = answer.strip()
    if context.startswith(stripped, stated_start):
        return stated_start, stated_start + len(stripped)
    return next(filter(None, (_nearest(each, context, stated_start) for each in spellings(stripped))), None)


def best_occurrences(answer: str, context: str) -> list[Span]:
    """Those that fit best, in the closest spelling. So "art" means the word, and not the inside of "party"."""
    best: list[Span] = []
    best_fit = Fit.BY_CHANCE
    for spelling in spellings(answer.strip()):
        for occurrences in (exact_occurrences, loose_occurrences):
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


def likeliest(spans: list[Span], context: str, question: str) -> Span | None:
    """The one whose sentence shares most with the question. Words that few sentences have weigh more."""
    if len(spans) < 2:
        return spans[0] if spans else None
    starts, sentences, frequency = _sentences(context)
    asked = set(_words(question))

    def shared(span: Span) -> float:
        sentence = sentences[bisect_right(starts, span[0]) - 1]
        return fsum(1 / frequency[word] for word in asked & sentence) + FIRST_MENTION * (span == spans[0])

    return max(spans, key=shared)


def whole_occurrences(answer: str, context: str) -> int:
    """How often it stands in the context as whole words, in the closest spelling that does."""
    return sum(_fit(span, context, answer) < Fit.IN_WORD for span in best_occurrences(answer, context))


def is_yes_or_no(answer: str) -> bool:
    return any(each.lower() in {*YES_OR_NO, "true", "false"} for each in spellings(answer.strip()))


def as_in_context(answer: str, context: str) -> str:
    """With the context's own quotes, dashes and accents, which a prediction has too. Scoring tells them apart."""
    if answer.strip() in context or not (spans := best_occurrences(answer, context)):
        return answer
    found = context[slice(*spans[0])]
    return answer if "".join(found.lower().split()) == "".join(answer.lower().split()) else found


def in_form_of(context: str, answer: str) -> str:
    """With its accents joined to their letters or apart, as the context has them. They look alike, and score 0."""
    if answer.isascii() or answer in context:
        return answer
    forms = (unicodedata.normalize(form, answer) for form in ("NFC", "NFD"))
    return next((form for form in forms if form.strip() in context), answer)


def _nearest(answer: str, context: str, stated_start: int) -> Span | None:
    """Far from the offset only a sole occurrence will do, as any other is a guess."""
    reach, whole = max(NEARBY_CHARACTERS, NEARBY_SHARE * stated_start), set()
    for occurrences in (exact_occurrences, loose_occurrences):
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
    """With `has_ending`, letters after the edge are taken for an ending that the answer leaves off."""
    before, after = context[max(0, edge - 8) : edge], context[edge : edge + 8]
    around = f"{before}\0{after}"
    if _IN_NUMBER.search(around):
        return Fit.IN_WORD if _BEFORE_FOOTNOTE.search(around) else Fit.BY_CHANCE
    if before and after and joins_a_word(before[-1] + after[0]):
        return Fit.IN_WORD if has_ending or _UNIT_OR_CLITIC.search(around) else Fit.BY_CHANCE
    return Fit.IN_COMPOUND if _IN_COMPOUND.search(around) else Fit.ALONE


@lru_cache(maxsize=4)  # a context's questions come together
def _sentences(context: str) -> tuple[list[int], list[set[str]], Counter[str]]:
    """Where each begins, its words, and how many of them hold each word."""
    starts = sentence_offsets(context)
    sentences = [set(_words(context[start:end])) for start, end in pairwise([*starts, len(context)])]
    return starts, sentences, Counter(word for each in sentences for word in each)


def _words(text: str) -> list[str]:
    return [word for word in find_words(text.lower()) if word[0].isalnum()]
