"""Detects the conventions of a whole file: how it marks an unanswerable question, and the unit of its offsets."""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from os.path import commonprefix
from typing import NamedTuple

from trainables.datasets.examples import Context
from trainables.datasets.readers.alignment import best_occurrences, locate
from trainables.datasets.readers.records import Fault, RawQuestion
from trainables.tokenization.words import joins_a_word

PLACEHOLDERS = {
    *("n/a", "#n/a", "n.a", "n. a", "na", "nan", "none", "null", "nil", "unknown", "unanswerable", "impossible"),
    *("no answer", "noanswer", "no answer found", "no information", "cannot answer", "cannot be answered"),
    *("cannotanswer", "answernotfound", "answer not found", "i don't know", "not in context", "not in the context"),
    *("not in text", "not in the text", "not answerable", "not applicable", "not available", "not found"),
    *("not given", "not mentioned", "not provided", "not specified", "not stated"),
    *("keine antwort", "k.a", "k. a", "pas de réponse", "sans réponse", "sin respuesta", "sem resposta"),
    *("nessuna risposta", "geen antwoord", "нет ответа", "无法回答", "无答案", "回答なし", "답변 없음"),
}
_MARK = re.compile(r"[-\u2010-\u2015\u2212]+|_+|\?+")

KNOWN_MARKERS = ("CANNOTANSWER", "ANSWERNOTFOUND")
"""The texts that QuAC and SubjQA add to each context, to be the answer of an unanswerable question."""
LONGEST_MARKER = 50
_MARKER_SHAPE = re.compile(r"[A-Z_-]{6,}|[\[<].+[\]>]")
HAYSTACK_WINDOW = 300
"""The characters that Haystack's CSV keeps on each side of an answer. Its offsets count in the whole document."""


def placeholder(answer: str) -> str | None:
    """Returns the normalised answer if it is a word or mark that stands for no answer, such as N/A, or else None."""
    if _MARK.fullmatch(plain := answer.strip()):
        return plain[:3]
    plain = plain.strip("[]<>()").lower().replace("_", " ").removesuffix(".")
    return plain if plain in PLACEHOLDERS else None


def resolve_placeholders(asked: list[RawQuestion], notes: Counter[str]) -> None:
    """Decides for each placeholder in a file whether it means no answer, and changes the questions to match.

    A word means no answer if at least half of its contexts lack it. Otherwise "none" may be a real answer, and a
    question is skipped where that stays unclear.
    """
    uses: dict[str, list[RawQuestion]] = {}
    for each in asked:
        if not each.fault and (word := _placeholder_of(each)):
            uses.setdefault(word, []).append(each)
    standing = {word: [each for each in used if _occurs_in_context(each, word)] for word, used in uses.items()}
    markers = {word for word in uses if 2 * len(standing[word]) <= len(uses[word])}
    copied = {word for word in uses if len(standing[word]) == len(uses[word]) and all(map(_is_copied, uses[word]))}
    # A copied word is text, unless it is one of several such words in a file that has no other way to say none.
    has_another_way = bool(markers) or any(not each.accepted and not each.fault for each in asked)
    texts = copied if has_another_way or copied == uses.keys() else set()
    for word in sorted(uses.keys() - texts):
        for each in uses[word]:
            if word in markers or not _occurs_in_context(each, word):
                each.accepted, each.to_locate = [], []
                notes[f"no_answer_words:{word}"] += 1
            else:
                each.fault = ambiguous_answer(word)


def ambiguous_answer(word: str) -> Fault:
    """Makes the fault of a question whose answer may be either a placeholder or text of the context."""
    return Fault(f"doubtful_answers:{word}", f"the answer '{word}' may mean no answer, or that text of the context")


def _placeholder_of(asked: RawQuestion) -> str | None:
    """Returns a question's placeholder, unless another answer, an offset or `is_impossible` shows that it is text."""
    if not asked.accepted or asked.is_answerable or not (word := placeholder(asked.accepted[0])):
        return None
    is_text = not all(map(placeholder, asked.accepted)) or any(_is_pointed_at(asked, *each) for each in asked.to_locate)
    return None if is_text else word


def _is_pointed_at(asked: RawQuestion, answer: str, offset: int | None) -> bool:
    context = asked.context.text
    if offset is None or not (span := locate(answer, context, offset)):
        return False
    if _MARK.fullmatch(answer.strip()):  # A script that searches for "-" finds the hyphen of "well-known".
        return span[0] == offset and not (offset and context[offset - 1].isalnum())
    return offset > 0 or span[0] == 0  # Many files write 0 for no offset.


def _is_copied(asked: RawQuestion) -> bool:
    return asked.accepted[0].strip() in asked.context.text


def _occurs_in_context(asked: RawQuestion, word: str) -> bool:
    """Tells whether the context holds the placeholder. A mark never counts, as most texts have a dash or the like."""
    return not _MARK.fullmatch(word) and bool(best_occurrences(asked.accepted[0], asked.context.text))


class StatedAnswer(NamedTuple):
    """An answer with its context and the offset that the file states."""

    context: str
    answer: str
    offset: int


class OffsetUnit(NamedTuple):
    """A way to count offsets other than by character, such as in bytes or in words."""

    note: str
    """The key of `NOTES` under which converted offsets are counted."""
    widths: Callable[[str], Iterable[int]]
    """Gives what each character of a context adds to the count."""
    most: float = math.inf
    """The cap on an offset, for contexts that were cut around their answers."""

    def position(self, context: str, offset: int) -> int:
        """Converts an offset in this unit to the index of a character."""
        return bisect_left(_ends(self, context), min(offset, self.most) + 1)

    def finds(self, stated: StatedAnswer) -> bool:
        """Tells whether the answer stands at its stated offset, when that is read in this unit."""
        return _stands_at(stated, self.position(stated.context, stated.offset))


def _utf16_units(character: str) -> int:
    return 1 + (character > "\uffff")


def _per_character(width: Callable[[str], int]) -> Callable[[str], Iterable[int]]:
    return partial(map, width)


def _word_starts(context: str) -> Iterable[int]:
    return (before.isspace() and not character.isspace() for before, character in pairwise(f" {context}"))


def _with_cr(character: str) -> int:
    return 1 + (character == "\n")


UTF16 = OffsetUnit("offsets_in_utf16", _per_character(_utf16_units))
OFFSET_UNITS = (
    UTF16,
    OffsetUnit("offsets_in_bytes", _per_character(lambda character: len(character.encode()))),
    OffsetUnit("offsets_without_cr", _per_character(lambda character: int(character != "\r"))),
    OffsetUnit("offsets_without_cr", _per_character(lambda character: _utf16_units(character) * (character != "\r"))),
    # A table's line breaks are read as one character, and may have been counted as two.
    OffsetUnit("offsets_with_cr", _per_character(_with_cr)),
    OffsetUnit("offsets_with_cr", _per_character(lambda character: _utf16_units(character) + (character == "\n"))),
    OffsetUnit("offsets_in_words", _word_starts),
    *(OffsetUnit("offsets_in_document", _per_character(width), HAYSTACK_WINDOW) for width in (len, _with_cr)),
)


@lru_cache(maxsize=4)  # The questions on one context come together.
def _ends(unit: OffsetUnit, context: str) -> list[int]:
    return list(accumulate(unit.widths(context)))


def _stands_at(stated: StatedAnswer, position: int) -> bool:
    return stated.context.startswith((stated.answer, stated.answer.strip()), position)


def detect_offset_unit(answers: Iterable[StatedAnswer]) -> OffsetUnit | None:
    """Finds the unit that corrects most of a file's wrong offsets, and more than it spoils. None means characters."""
    right: list[StatedAnswer] = []
    wrong: list[StatedAnswer] = []
    for stated in answers:
        if _stands_at(stated, stated.offset):
            right.append(stated)
        elif stated.answer.strip() in stated.context:
            wrong.append(stated)
    best, best_gain = None, 0
    for unit in OFFSET_UNITS:
        mended = sum(map(unit.finds, wrong))
        if 2 * mended > len(wrong) and mended > best_gain:
            gain = mended - sum(not unit.finds(stated) for stated in right)
            if gain > best_gain:
                best, best_gain = unit, gain
    _ends.cache_clear()
    return best


def remove_marker(asked: list[RawQuestion], notes: Counter[str]) -> str | None:
    """Cuts a no-answer marker such as CANNOTANSWER off the contexts, and returns it if the file has one.

    As in the scoring of QuAC, a question becomes unanswerable if at least half of its annotators gave the marker.
    """
    texts = list(dict.fromkeys(each.context.text for each in asked))
    endings = _shared_endings(texts, (answer for each in asked for answer in each.accepted))
    if not (marker := _find_marker(texts, endings)):
        if endings:  # The ending may be a marker in another language, or a "yes no" that was added as an answer.
            notes["answers_at_the_end"] = sum(any(each.strip() in endings for each in one.accepted) for one in asked)
        return None
    cut = {}
    for context in dict.fromkeys(each.context for each in asked):
        text = _without_marker(context.text, marker)
        cut[context] = Context(text if context.article == context.text else context.article, text)
    for each in asked:
        accepted = [answer for answer in each.accepted if answer.strip() != marker]
        to_locate = [pair for pair in each.to_locate if pair[0].strip() != marker]
        if each.accepted and 2 * len(accepted) <= len(each.accepted):
            accepted, to_locate = [], []
            notes["marked_unanswerable"] += 1
        each.context, each.accepted, each.to_locate = cut[each.context], accepted, to_locate
    return marker


def _shared_endings(contexts: Sequence[str], answers: Iterable[str]) -> list[str]:
    """Returns the answers that every context ends with, the longest first."""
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


def _find_marker(contexts: Sequence[str], endings: Iterable[str]) -> str | None:
    """Finds the text that was added to the end of contexts, to be the answer where there is none."""
    for marker in KNOWN_MARKERS:
        if any(context.rstrip().endswith(marker) for context in contexts):
            return marker
    return next((each for each in endings if placeholder(each) or _MARKER_SHAPE.fullmatch(each)), None)


def _without_marker(context: str, marker: str) -> str:
    stripped = context.rstrip()
    return (stripped.removesuffix(marker).rstrip() if stripped.endswith(marker) else "") or context
