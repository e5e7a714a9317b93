"""Turns the lines of printed pages into prose: wrapped lines are joined, and broken words are made whole."""

import statistics
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

from trainables.tokenization.words import BY_CHARACTER


class Line(NamedTuple):
    """A printed line, and where it stands on its page, in points."""

    text: str
    left: float
    right: float
    baseline: float
    height: float
    widest_gap: float
    """The most space between two of its words, which is wide in a table's row."""
    is_aside: bool
    """Whether it lies near the top or the bottom of the page, or runs across the other lines as a watermark does."""
    is_running: bool = False
    """Whether it is a running head or foot, and so no part of a paragraph."""


Page = list[Line]

MARGIN_LINES = 2
"""How many lines at the top and at the bottom of a page may be a running head or foot."""
NEIGHBOURS = 8
"""How many lines before and after a line show where its column ends."""
NARROWEST_COLUMN = 10
"""The least width of a column of prose, in heights of a line."""
TABLE_GAP = 1.5
"""The least gap between a table's cells, in heights of a line."""
STOPS = ".:?!\u3002"
SOFT_HYPHEN = "\u00ad"

_WORD = regex.compile(r"\p{L}+(?:-\p{L}+)*")
_HEAD = regex.compile(r"(?r)(\p{L}+) ?-$")  # In a justified line, the gap before a hyphen may look like a space.
_TAIL = regex.compile(r"\p{L}+")
_ITEM = regex.compile(r"[\u2022\u25e6\u25aa\u25cf*\p{Co}]|(?:-|\d{1,2}(?:\.\d+)*\.|\(?(?:\d{1,2}|[a-z]|[ivx]+)\)) ")
_UNSPACED = regex.compile(rf"[{BY_CHARACTER}\u3000-\u303f\uff00-\uffef]")
_NUMBER = regex.compile(r"(?<!\d)\d{1,5}(?!\d)")


def as_prose(pages: list[Page]) -> tuple[str, tuple[int, ...]]:
    """Joins the lines of all pages into paragraphs. Returns the text, and the character at which each page starts."""
    pages = _without_interruptions(pages)
    texts = [line.text for page in pages for line in page]
    wraps, hyphens = [], _Hyphens(texts)
    for page, following in pairwise([*filter(None, pages), []]):
        wraps += _wraps(page, following)
    joined = [
        _with_ending(line, after, is_wrapped, hyphens).replace(SOFT_HYPHEN, "")
        for line, after, is_wrapped in zip(texts, [*texts[1:], ""], wraps, strict=False)
    ]
    starts = [0, *accumulate(map(len, joined))]
    return "".join(joined), tuple(starts[first] for first in accumulate(map(len, pages[:-1]), initial=0))


def running_lines(pages: list[Page]) -> list[set[int]]:
    """Finds on each page its number, its running head and foot, and a watermark, which recur in the same place."""
    margins = [{at: set(_forms(page[at], number)) for at in _asides(page)} for number, page in enumerate(pages)]
    counts = Counter(form for margin in margins for form in set().union(*margin.values()))
    return [{at for at, forms in margin.items() if any(counts[form] > 1 for form in forms)} for margin in margins]


def _asides(page: Page) -> list[int]:
    """Lists the lines that may be running ones: those aside that are highest, lowest, first or last on the page."""
    by_height = sorted(range(len(page)), key=lambda at: page[at].baseline)
    outermost = {*by_height[:MARGIN_LINES], *by_height[-MARGIN_LINES:], 0, len(page) - 1}
    return [at for at, line in enumerate(page) if line.is_aside and at in outermost]


def _forms(line: Line, page_number: int) -> Iterator[tuple[object, ...]]:
    """Yields what a running line has in common with others: its place, and its text but for a number that counts up."""
    yield round(line.baseline), line.text
    for found in _NUMBER.finditer(line.text):
        yield round(line.baseline), line.text[: found.start()], line.text[found.end() :], int(found[0]) - page_number


def _without_interruptions(pages: list[Page]) -> list[Page]:
    """Drops page numbers, and the running lines that stand within a sentence that goes on to the next page.

    All others stay, because a line that recurs may also be a heading such as "Tier 2", or a fact that holds twice.
    """
    running = running_lines(pages)
    bodies = [[line for at, line in enumerate(page) if at not in own] for page, own in zip(pages, running, strict=True)]
    runs_on = [bool(body and following) and _wraps(body, following)[-1] for body, following in pairwise(bodies)]
    kept = []
    for number, (page, own) in enumerate(zip(pages, running, strict=True)):
        body = [at for at in range(len(page)) if at not in own]
        first = body[0] if number > 0 and runs_on[number - 1] else 0
        last = body[-1] if number < len(runs_on) and runs_on[number] else len(page)
        marked = (line._replace(is_running=at in own) for at, line in enumerate(page) if first <= at <= last)
        kept.append([line for line in marked if not line.is_running or _WORD.search(line.text)])
    return kept


def _wraps(page: Page, next_page: Page) -> list[bool]:
    """Tells of each line whether it ends only because the next word did not fit, unlike a paragraph or a row."""
    steps = [one.baseline - other.baseline for one, other in pairwise(page)]
    pitch = statistics.median_low([step for step in steps if step > 0] or [0.0])
    wraps = []
    for at, (line, following) in enumerate(pairwise([*page, *next_page[:1]])):
        near = page[max(0, at - NEIGHBOURS) : at + NEIGHBOURS + 1]
        # The lines of a table, a title or another column say nothing about this one.
        column = [each.right for each in near if abs(each.left - line.left) < 4 * line.height and _is_like(each, line)]
        edge = max([*column, line.right, line.left + NARROWEST_COLUMN * line.height])
        is_apart = line.is_running or following.is_running or (at < len(steps) and steps[at] > 1.25 * pitch)
        is_new_block = at == len(steps) and line.text[-1] in STOPS
        wraps.append(not is_apart and not is_new_block and _is_wrapped(line, following, edge))
    return wraps + [False] * (not next_page)


def _is_like(one: Line, other: Line) -> bool:
    return abs(one.height - other.height) <= 0.15 * max(one.height, other.height)


def _is_wrapped(line: Line, following: Line, edge: float) -> bool:
    """Tells whether the following line goes on with this one, whose column ends at `edge`."""
    word = following.text[0] if _UNSPACED.match(following.text) else following.text.split()[0]
    needed = 1.3 * (len(word) + 1) * (following.right - following.left) / len(following.text)
    is_full = line.right + needed >= edge
    if _ITEM.match(following.text):  # A number after a full line of prose may just end its sentence.
        return is_full and line.text[-1].isalpha() and following.text[0].isdigit()
    is_row = line.widest_gap > TABLE_GAP * line.height and following.widest_gap > TABLE_GAP * following.height
    if following.text[0].islower() or line.text[-1] in ",-":
        is_full = is_full or (line.right - line.left > 0.7 * (edge - line.left) and line.text[-1] not in STOPS)
        return is_full and not is_row
    return is_full and not is_row and _is_like(line, following)


class _Hyphens:
    """Tells a hyphen that only breaks a word from one that belongs to it, by the document's own spelling elsewhere."""

    def __init__(self, lines: list[str]) -> None:
        whole = regex.sub(r"\b\p{L}+ ?-\n\p{L}+", " ", "\n".join(lines).lower())
        self._counts = Counter(_WORD.findall(whole))
        self._words = {part for word in self._counts for part in word.split("-")}
        broken = list(filter(None, (_halves(*pair) for pair in pairwise(lines))))
        # Most word processors break no words. Where words are broken, many of them also stand whole.
        known = sum(head + tail in self._words for head, tail in broken)
        self._breaks_words = known >= len(broken) // 4 and known >= sum(map(self._is_compound, broken))

    def _is_compound(self, halves: tuple[str, str]) -> bool:
        return self._counts["-".join(halves)] > self._counts["".join(halves)]

    def breaks_a_word(self, line: str, following: str) -> bool:
        """Tells whether the hyphen that ends `line` is no part of the word."""
        halves = _halves(line, following)
        if halves is None or self._is_compound(halves):
            return False
        return "".join(halves) in self._words or (self._breaks_words and not self._words.issuperset(halves))


def _halves(line: str, following: str) -> tuple[str, str] | None:
    """Returns the letters on both sides of a hyphen that ends a line, in lower case, if they could be one word."""
    head, tail = line.endswith("-") and _HEAD.search(line), _TAIL.match(following)
    if head and tail and (tail[0].islower() or (head[1] + tail[0]).isupper()):
        return head[1].lower(), tail[0].lower()
    return None


def _with_ending(line: str, following: str, is_wrapped: bool, hyphens: _Hyphens) -> str:
    """Returns a line with what leads to the next: a newline after a paragraph, a space, or nothing within a word."""
    if line[-1] == "-" and hyphens.breaks_a_word(line, following):
        return line[:-1].rstrip()
    if not following or line[-1] == SOFT_HYPHEN:
        return line
    if not is_wrapped:
        return line + "\n"
    is_attached = line[-1] in "-\u2013\u2014/" and line[-2:-1].strip()
    return line if is_attached or (_UNSPACED.match(line[-1]) and _UNSPACED.match(following)) else line + " "
