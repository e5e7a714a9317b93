"""Reads a PDF as prose: without running heads and page numbers, and with its wrapped and hyphenated lines joined."""

import threading
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise

import pypdfium2
import regex

from trainables.documents.document import Unreadable, check_length
from trainables.tokenization.words import BY_CHARACTER

Page = list[str]
"""The lines of one page."""

PDFIUM = threading.Lock()
"""PDFium may be called by one thread at a time, even for different files."""
LOCKED = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
MARGIN_LINES = 2
"""How many lines at the top and at the bottom of a page may be a running head or foot."""
LONGEST_CAPTION = 80
"""The most characters of text on a page that is a picture, such as a scanner's stamp."""
NARROWEST_COLUMN = 35
FULL_SHARE = 0.85
"""The share of a column's usual characters that fills a line, as letters differ in width."""
STOPS = ".:?!\u3002"
SOFT_HYPHEN = "\u00ad"

_LINE_END_HYPHEN = regex.compile(r"[\x02\ufffe]")  # PDFium puts these in place of a hyphen and its line end.
_LIGATURE = regex.compile(r"[\ufb00-\ufb06]")
_CONTROL = regex.compile(r"[\p{Cc}--\s]", regex.V1)
_WORD = regex.compile(r"\p{L}+(?:-\p{L}+)*")
_HEAD = regex.compile(r"(?r)(\p{L}+) ?-$")  # In a justified line, PDFium may take the gap before a hyphen for a space.
_TAIL = regex.compile(r"\p{L}+")
_ITEM = regex.compile(r"[\u2022\u25e6\u25aa\u25cf*\p{Co}]|(?:-|\d{1,2}(?:\.\d+)*\.|\(?(?:\d{1,2}|[a-z]|[ivx]+)\)) ")
_UNSPACED = regex.compile(rf"[{BY_CHARACTER}\u3000-\u303f\uff00-\uffef]")
_NUMBER = regex.compile(r"(?<!\d)\d{1,5}(?!\d)")


def read_pdf(content: bytes) -> tuple[str, tuple[int, ...], str]:
    """Returns a PDF's text, the character at which each page starts, and a warning that names any scanned pages."""
    with PDFIUM:
        pages, scanned = _extract(content)
    if len(scanned) == len(pages) or not any(pages):
        raise Unreadable("a scan, which holds pictures and no text. Add its text with an OCR program")
    listed = f"page{'s' * (len(scanned) > 1)} {', '.join(map(str, scanned))}"
    warning = f"nothing is read of the scanned {listed}. Add the text with an OCR program" if scanned else ""
    return *as_prose(pages), warning


def _extract(content: bytes) -> tuple[list[Page], list[int]]:
    """Returns the lines of each page, and the numbers of the pages that are pictures."""
    try:
        pdf = pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        if error.err_code in LOCKED:
            raise Unreadable("locked by a password. Save a copy without one") from error
        raise
    pages, scanned, characters = list[Page](), [], 0
    with closing(pdf):
        for page in pdf:
            with closing(page):
                text = page.get_textpage().get_text_range()
                if len(text) <= LONGEST_CAPTION and _is_a_picture(page):
                    scanned.append(len(pages) + 1)
            check_length(characters := characters + len(text))
            text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
            text = _CONTROL.sub("", _LINE_END_HYPHEN.sub("-\n", text).replace("\u2010", "-"))
            pages.append([" ".join(line.split()) for line in text.splitlines() if line.strip()])
    return pages, scanned


def _is_a_picture(page: pypdfium2.PdfPage) -> bool:
    """Tells whether pictures cover over half of a page."""
    boxes = (each.get_bounds() for each in page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return covered > page.get_width() * page.get_height() / 2


def as_prose(pages: list[Page]) -> tuple[str, tuple[int, ...]]:
    """Joins the lines of all pages into paragraphs. Returns the text, and the character at which each page starts."""
    pages = _without_running_lines(pages)
    lines = [(line, column) for page in pages if page for column in [_column_width(page)] for line in page]
    hyphens = _Hyphens([line for line, _ in lines])
    joined = [_with_ending(line, following, column, hyphens) for (line, column), (following, _) in pairwise(lines)]
    joined = [each.replace(SOFT_HYPHEN, "") for each in (*joined, *(line for line, _ in lines[-1:]))]
    starts, first, length = [], 0, 0
    for page in pages:
        starts.append(length)
        length += sum(map(len, joined[first : first + len(page)]))
        first += len(page)
    return "".join(joined), tuple(starts)


def _without_running_lines(pages: list[Page]) -> list[Page]:
    """Takes page numbers and running heads and feet out of the sentences that go on to the next page.

    One that says something new may be a title, a date or a heading such as "Tier 2". It is put at the top of its page,
    unless a sentence runs on there.
    """
    kept, seen, before = [], set[str](), Page()
    for page, running in zip(pages, _running_lines(pages), strict=True):
        body = [line for at, line in enumerate(page) if at not in running]
        runs_on = before and body and _runs_on(before[-1], body[0], _column_width(before))
        new = [page[at] for at in running if page[at] not in seen and _WORD.search(page[at]) and not runs_on]
        kept.append(new + body)
        seen.update(new)
        before = body or before
    return kept


def _running_lines(pages: list[Page]) -> list[list[int]]:
    """Finds on each page the lines of its margins that recur on over a third of the pages, or that count the pages."""
    margins = [
        {at: set(_forms(page[at], number)) for at in range(len(page)) if min(at, len(page) - 1 - at) < MARGIN_LINES}
        for number, page in enumerate(pages)
    ]
    counts = Counter(form for margin in margins for form in set().union(*margin.values()))
    recurring = {
        (text, offset)
        for (text, offset), count in counts.items()
        if count > max(1, len(pages) / 3) or (count > 1 and offset is not None)  # A head may name its chapter.
    }
    return [[at for at, forms in margin.items() if forms & recurring] for margin in margins]


def _runs_on(line: str, following: str, column: int) -> bool:
    return line[-1] not in STOPS and (line[-1] == "-" or _is_wrapped(line, following, column))


def _forms(line: str, page_number: int) -> Iterator[tuple[str, int | None]]:
    """Yields what a running line has in common with those of other pages: its text, but for a number that counts up."""
    yield line, None
    for found in _NUMBER.finditer(line):
        yield f"{line[: found.start()]}\n{line[found.end() :]}", int(found[0]) - page_number


def _width(line: str) -> int:
    return len(line) + len(_UNSPACED.findall(line))


def _column_width(page: Page) -> int:
    """Returns how many characters a full line of the page holds. Its longest lines may be titles across columns."""
    return max(NARROWEST_COLUMN, sorted(map(_width, page))[len(page) * 4 // 5])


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


def _with_ending(line: str, following: str, column: int, hyphens: _Hyphens) -> str:
    """Returns a line with what leads to the next: a newline after a paragraph, a space, or nothing within a word."""
    if line[-1] == "-" and hyphens.breaks_a_word(line, following):
        return line[:-1].rstrip()
    if line[-1] in f"-\u2013\u2014/{SOFT_HYPHEN}" and line[-2:-1].strip():
        return line
    if not _is_wrapped(line, following, column):
        return line + "\n"
    return line if _UNSPACED.match(line[-1]) and _UNSPACED.match(following) else line + " "


def _is_wrapped(line: str, following: str, column: int) -> bool:
    """Tells whether a line ends only because the next word did not fit, and not as a paragraph, item or row does."""
    words, next_word = line.split(), following[0] if _UNSPACED.match(following) else following.split()[0]
    is_full = _width(f"{line} {next_word}") >= FULL_SHARE * column
    if _ITEM.match(following) and not (is_full and line[-1].isalpha() and following[0].isdigit()):
        return False
    if following[0].islower() or line[-1] == ",":
        return is_full or line[-1] not in STOPS
    if line[-1] in STOPS and following[-1] not in STOPS and _width(following) < column / 2:
        return False  # A heading follows.
    # The rows of a table are full too, but are mostly names and numbers.
    return is_full and 3 * sum(word[0].isalpha() and not word[0].isupper() for word in words) >= len(words)
