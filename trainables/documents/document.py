"""A document's text, and where its pages and sentences lie."""

from bisect import bisect_right
from dataclasses import dataclass

from trainables.core.errors import InputError
from trainables.tokenization.words import LONGEST_SENTENCE, encodable, sentence_offsets

MAX_DOCUMENT_CHARACTERS = 5_000_000
RAISED = str.maketrans("0123456789-\u2212", "\u2070\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079\u207b\u207b")
"""Spells a number as a superscript, so that a power or a footnote's mark does not join the number before it."""


class Unreadable(InputError):
    """A file gives no text. The message is the cause and its remedy without the file's name, so that files share it."""


@dataclass(frozen=True)
class Document:
    """A text that questions are asked of."""

    name: str | int
    """A file's path in its folder, a text's key in a dict, or its place in a list."""
    text: str
    page_starts: tuple[int, ...] = ()
    """The character at which each page begins. Only a PDF has pages."""

    def page_at(self, offset: int) -> int | None:
        """Returns the page that holds this character, counted from 1."""
        return bisect_right(self.page_starts, offset) or None

    def whole_sentences(self, start: int, end: int) -> tuple[int, int]:
        """Widens a span to the sentences that it touches."""
        first = max(0, start - LONGEST_SENTENCE)
        near = self.text[first : end + LONGEST_SENTENCE]
        bounds = [first + offset for offset in (*sentence_offsets(encodable(near)), len(near))]
        low, high = max(each for each in bounds if each <= start), min(each for each in bounds if each >= end)
        return start - len(self.text[low:start].lstrip()), end + len(self.text[end:high].rstrip())


def check_length(characters: int) -> None:
    """Raises Unreadable if a file holds more text than the limit."""
    if characters > MAX_DOCUMENT_CHARACTERS:
        raise Unreadable(f"over the limit of {MAX_DOCUMENT_CHARACTERS:,} characters. Divide it")
