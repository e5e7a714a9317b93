"""Takes the lines of a PDF's pages from PDFium, with where they stand, and tells which pages are scans."""

import cmath
import ctypes
import math
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

import pypdfium2
from pypdfium2 import raw

from trainables.documents.document import RAISED, Unreadable, check_length
from trainables.documents.prose import Line, Page, as_prose, running_lines

PDFIUM = threading.Lock()
"""PDFium may be called by one thread at a time, even for different files."""
LOCKED = (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
LONGEST_CAPTION = 300
"""The most characters of text on a page that counts as a scan, such as a scanner's stamp."""
MARGIN_SHARE = 0.2
"""How much of a page's height, at its top and at its bottom, may hold a running head or foot."""
SAMPLED_CHARACTERS = 50
"""About how many of a page's characters are looked at to tell which way up its text is."""
LINE_END_HYPHENS = "\x02\ufffe"
"""What PDFium puts in place of a hyphen and the line end after it."""
SPELLING = str.maketrans(
    {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}  # These are the ligatures.
    | dict.fromkeys(map(ord, f"{LINE_END_HYPHENS}\u2010"), "-")
)


class _Glyph(NamedTuple):
    """A character as PDFium places it. A point is a complex number, so that it is turned by a division."""

    text: str
    origin: complex
    corner: complex
    opposite: complex

    def seen_along(self, direction: complex) -> "_Box":
        """Measures the character as someone sees it who reads in this direction."""
        one, other, baseline = self.corner / direction, self.opposite / direction, (self.origin / direction).imag
        return _Box(self.text, min(one.real, other.real), max(one.real, other.real), baseline, abs((one - other).imag))


class _Box(NamedTuple):
    """A character, measured along the direction in which its page is read."""

    text: str
    left: float
    right: float
    baseline: float
    height: float


def read_pdf(content: bytes) -> tuple[str, tuple[int, ...], str]:
    """Returns a PDF's text, the character at which each page starts, and a warning that names any scanned pages."""
    with PDFIUM:
        pages, is_picture = _extract(content)
    bodies = [
        "".join(line.text for at, line in enumerate(page) if at not in running)
        for page, running in zip(pages, running_lines(pages), strict=True)
    ]
    if not any(pages) or (all(is_picture) and not any(bodies)):
        raise Unreadable("a scan, which holds pictures and no text. Add its text with an OCR program")
    scanned = [str(at + 1) for at, body in enumerate(bodies) if is_picture[at] and len(body) <= LONGEST_CAPTION]
    listed = f"page{'s' * (len(scanned) > 1)} {', '.join(scanned)}"
    warning = f"any text in the pictures that fill {listed} is not read. Add it with an OCR program" if scanned else ""
    return *as_prose(pages), warning


def _extract(content: bytes) -> tuple[list[Page], list[bool]]:
    """Returns the lines of each page, and whether pictures fill it."""
    try:
        pdf = pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        if error.err_code in LOCKED:
            raise Unreadable("locked by a password. Save a copy without one") from error
        raise
    pages, is_picture, characters = [], [], 0
    with closing(pdf):
        form = pdf.get_formtype()
        if form == raw.FORMTYPE_XFA_FULL:  # Its pages only ask for another viewer.
            raise Unreadable("a dynamic XFA form. Print it to a PDF from Adobe Reader")
        if form == raw.FORMTYPE_ACRO_FORM:  # A static XFA form has its values drawn already.
            pdf.init_forms()
        for number in range(len(pdf)):
            # What was typed into a form becomes part of a page once that is flattened and loaded again.
            if form != raw.FORMTYPE_NONE:
                with closing(pdf[number]) as page:
                    raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
            with closing(pdf[number]) as page:
                text = _upright_text(page)
                check_length(characters := characters + text.count_chars())
                pages.append(_lines(list(_rows(text)), page.get_bbox()))
                is_picture.append(_is_a_picture(page))
    return pages, is_picture


def _upright_text(page: pypdfium2.PdfPage) -> pypdfium2.PdfTextPage:
    """Returns a page's text, read with most of its letters upright. PDFium reverses text that is shown turned."""
    text, matrix, turns = page.get_textpage(), raw.FS_MATRIX(), Counter[int]()
    for at in range(0, text.count_chars(), 1 + text.count_chars() // SAMPLED_CHARACTERS):
        if not raw.FPDFText_IsGenerated(text.raw, at) and raw.FPDFText_GetMatrix(text.raw, at, matrix):
            way = complex(matrix.a, matrix.b) * raw.FPDFText_GetFontSize(text.raw, at)  # A size may be negative.
            turns[round(cmath.phase(way) / (math.pi / 2)) % 4 * 90] += 1
    if not turns or (upright := turns.most_common(1)[0][0]) == page.get_rotation():
        return text
    page.set_rotation(upright)
    return page.get_textpage()


def _is_a_picture(page: pypdfium2.PdfPage) -> bool:
    """Tells whether pictures cover over half of a page."""
    return sum(map(_area, page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))) > page.get_width() * page.get_height() / 2


def _area(picture: pypdfium2.PdfObject) -> float:
    """Returns a picture's area on its page. One within a group is measured in the group's own units."""
    left, bottom, right, top = picture.get_bounds()
    area, group = (right - left) * (top - bottom), picture.container
    while group is not None:
        scale = group.get_matrix()
        area, group = area * abs(scale.a * scale.d - scale.b * scale.c), group.container
    return area


def _rows(text: pypdfium2.PdfTextPage) -> Iterator[list[_Glyph]]:
    """Yields the characters of each line. A space has no box of its own, and is put before the character after it."""
    row, space, box, count = list[_Glyph](), "", raw.FS_RECTF(), text.count_chars()
    x, y = ctypes.c_double(), ctypes.c_double()
    for at in range(count + 1):
        character = chr(min(raw.FPDFText_GetUnicode(text.raw, at), 0x10FFFF)) if at < count else "\n"
        if character.isspace():
            space = " " * bool(row)
        elif character >= " " or character in LINE_END_HYPHENS:
            raw.FPDFText_GetLooseCharBox(text.raw, at, box)
            raw.FPDFText_GetCharOrigin(text.raw, at, x, y)
            corners = complex(box.left, box.bottom), complex(box.right, box.top)
            row.append(_Glyph(space + character, complex(x.value, y.value), *corners))
            space = ""
        if row and character in f"\n{LINE_END_HYPHENS}":
            yield row
            row, space = [], ""


def _direction(row: list[_Glyph]) -> complex:
    """Returns the way that a line runs on its page, to the nearest eighth of a turn."""
    way = row[-1].origin - row[0].origin
    return cmath.rect(1, round(cmath.phase(way) / (math.pi / 4)) % 8 * math.pi / 4)


def _lines(rows: list[list[_Glyph]], page_box: tuple[float, float, float, float]) -> Page:
    """Measures each line along the direction of most of the page's text, so that a turned page reads like any other."""
    if not rows:
        return []
    directions = list(map(_direction, rows))
    [(usual, _)] = Counter(way for way, row in zip(directions, rows, strict=True) for _ in row).most_common(1)
    lowest, highest = sorted((complex(*corner) / usual).imag for corner in (page_box[:2], page_box[2:]))
    margin = MARGIN_SHARE * (highest - lowest)
    merged: list[tuple[list[_Box], bool]] = []
    for row, direction in zip(rows, directions, strict=True):
        first, *others = boxes = [glyph.seen_along(usual) for glyph in row]
        if merged and (space := _space_between(merged[-1][0][-1], first)) is not None:
            merged[-1][0].extend([first._replace(text=space + first.text), *others])
        else:
            runs_across = len(row) > 3 and abs((direction / usual).imag) > 0.5
            merged.append((boxes, runs_across or not lowest + margin < first.baseline < highest - margin))
    return [_line(boxes, is_aside) for boxes, is_aside in merged]


def _space_between(one: _Box, other: _Box) -> str | None:
    """Returns what parts two characters that stand side by side, or None. PDFium may end a line at a superscript."""
    height = max(one.height, other.height)
    if abs(one.baseline - other.baseline) < height / 2 and -height / 5 < other.left - one.right < height:
        return " " * (other.left - one.right > height / 8)
    return None


def _line(boxes: list[_Box], is_aside: bool) -> Line:
    *_, baseline, height = sorted(boxes, key=lambda box: box.height)[len(boxes) * 2 // 3]
    text = "".join(
        box.text.translate(RAISED) if box.baseline > baseline + height / 6 and box.height < 0.9 * height else box.text
        for box in boxes
    )
    # PDFium gives a character beyond 16 bits as two halves.
    text = text.translate(SPELLING).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    text = unicodedata.normalize("NFC", text)
    gap = max((second.left - first.right for first, second in pairwise(boxes)), default=0)
    return Line(text, min(box.left for box in boxes), max(box.right for box in boxes), baseline, height, gap, is_aside)
