"""The sheets of an OpenDocument spreadsheet: .ods. It stores the text that each cell shows."""

import datetime
import re
from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import Element, iterparse

from trainables.datasets.readers.cells import Sheet, Typed
from trainables.datasets.readers.faults import UNSAVED_FORMULA, error_cell

OFFICE, STYLE, TABLE, TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "style", "table", "text")
)
LIBREOFFICE_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
LAST_COLUMN = 2**14
VALUES = ("string-value", "value", "date-value", "time-value", "boolean-value")


def ods_sheets(content: IO[bytes], file: object) -> Iterator[Sheet]:
    hidden_styles = set()
    sheet, row = Sheet("", file), 1
    for _, element in iterparse(content):
        if element.tag == f"{STYLE}style" and element.find(f"*[@{TABLE}display='false']") is not None:
            hidden_styles.add(element.get(f"{STYLE}name"))
        elif element.tag == f"{TABLE}table-row":
            row += _add_row(sheet, row, element)
            element.clear()
        elif element.tag == f"{TABLE}table":
            sheet.name = element.get(f"{TABLE}name", "")
            sheet.is_hidden = element.get(f"{TABLE}style-name") in hidden_styles
            yield sheet
            sheet, row = Sheet("", file), 1


def _add_row(sheet: Sheet, row: int, element: Element) -> int:
    """Returns how many equal rows the element stands for."""
    cells: dict[int, str] = {}
    column = 1
    for cell in element:
        after = min(column + _number(cell, "columns-repeated"), LAST_COLUMN + 1)
        if text := _shown(cell, sheet):
            cells |= dict.fromkeys(range(column, after), text)
            if (spanned := _number(cell, "rows-spanned")) > 1:
                sheet.merged.append((column, row, row + spanned - 1))
        column = after
    sheet.add(row, cells, repeats := _number(element, "rows-repeated"))
    return repeats


def _number(element: Element, what: str) -> int:
    return max(1, int(element.get(f"{TABLE}number-{what}", 1)))


def _shown(cell: Element, sheet: Sheet) -> str:
    lines = ["".join(_pieces(paragraph, sheet)) for paragraph in cell.iterfind(f"{TEXT}p")]
    values = [value for name in VALUES if (value := cell.get(OFFICE + name)) is not None]
    if not (lines or values):
        return UNSAVED_FORMULA if cell.get(f"{TABLE}formula") else ""
    text = "\n".join(lines or values[:1]).replace("\r\n", "\n")
    if cell.get(LIBREOFFICE_TYPE) == "error":
        return error_cell(text)
    if day := re.fullmatch(r"(\d{4}-\d\d-\d\d)(T00:00:00)?", cell.get(f"{OFFICE}date-value", "")):
        return Typed(text, date=datetime.date.fromisoformat(day[1]))
    number = cell.get(f"{OFFICE}value")
    is_number = cell.get(f"{OFFICE}value-type") in ("float", "percentage", "currency")
    return Typed(text, float(number)) if is_number and number else text


def _pieces(element: Element, sheet: Sheet) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if child.tag == f"{TEXT}s":
            sheet.count(spaces := max(1, int(child.get(f"{TEXT}c", 1))))
            yield " " * spaces
        elif child.tag == f"{TEXT}tab":
            yield "\t"
        elif child.tag == f"{TEXT}line-break":
            yield "\n"
        elif child.tag.startswith(TEXT):  # not a comment
            yield from _pieces(child, sheet)
        yield child.tail or ""
