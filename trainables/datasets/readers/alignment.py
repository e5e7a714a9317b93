"""Finding an answer's characters in its context."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain

from trainables.tokenization.segmentation import joins_a_word

NEARBY_CHARACTERS = 100
NEARBY_SHARE = 0.05
"""Offsets that were counted in bytes, or with other line ends, drift along the context."""
PART_OF_WORD_DISTANCE = 20
"""So much nearer must the inside of a word be, to be preferred to a whole one."""
PLACEHOLDERS = {
    *("n/a", "#n/a", "na", "<na>", "nan", "none", "null"),
    *("no answer", "no_answer", "noanswer", "not found", "not given", "not answerable", "unanswerable"),
    *("cannotanswer", "answernotfound"),
}

Span = tuple[int, int]


def locate(answer: str, context: str, stated_start: int | None) -> Span | None:
    """The occurrence nearest to the stated offset. Far from it only a sole one will do, as any other is a guess."""
    stripped = answer.strip()
    if stated_start is not None and context.startswith(stripped, stated_start):
        return stated_start, stated_start + len(stripped)
    if stated_start is None:
        # With no offset to go by, "art" means the word and not the inside of "party".
        inside = None
        for span in chain.from_iterable(_occurrences(stripped, context)):
            if not _cuts_a_word(span, context):
                return span
            inside = inside or span
        return None if is_placeholder(stripped) else inside

    reach, everywhere = max(NEARBY_CHARACTERS, NEARBY_SHARE * stated_start), set()
    for spans in _occurrences(stripped, context):
        if nearby := [span for span in spans if abs(span[0] - stated_start) <= reach]:
            return min(
                nearby, key=lambda s: abs(s[0] - stated_start) + PART_OF_WORD_DISTANCE * _cuts_a_word(s, context)
            )
        everywhere.update(spans)
    whole = [span for span in everywhere if not _cuts_a_word(span, context)]
    return whole[0] if len(whole) == 1 else None


def is_placeholder(answer: str) -> bool:
    """What people and tools write where there is no answer. pandas' "nan" is not the inside of "financial"."""
    return answer.strip().lower().removesuffix(".") in PLACEHOLDERS


def whole_occurrences(answer: str, context: str) -> int:
    """How often it stands in the context as whole words, in the closest spelling that does."""
    counts = (sum(not _cuts_a_word(span, context) for span in spans) for spans in _occurrences(answer.strip(), context))
    return next(filter(None, counts), 0)


def in_form_of(context: str, answer: str) -> str:
    """With its accents joined to their letters or apart, as the context has them. They look alike, and score 0."""
    if answer.isascii() or answer in context:
        return answer
    forms = (unicodedata.normalize(form, answer) for form in ("NFC", "NFD"))
    return next((form for form in forms if form.strip() in context), answer)


def _occurrences(answer: str, context: str) -> Iterator[list[Span]]:
    """First with spaces of any kind and number. Then with spaces anywhere or nowhere, in any case and Unicode form."""
    yield [found.span() for found in re.finditer(r"\s+".join(map(re.escape, answer.split())), context)]
    forms = dict.fromkeys(unicodedata.normalize(form, "".join(answer.split())) for form in ("NFD", "NFC"))
    pattern = "|".join(r"\s*".join(map(re.escape, form)) for form in forms)
    loose = (found.span() for found in re.finditer(pattern, context, re.IGNORECASE))
    yield [span for span in loose if not _cuts_a_word(span, context)]


def _cuts_a_word(span: Span, context: str) -> bool:
    return any(joins_a_word(context[edge - 1 : edge + 1]) for edge in span if 0 < edge < len(context))
