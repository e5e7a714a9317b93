"""Parses the three workbook formats into sheets: Excel's .xlsx, the older .xls, and OpenDocument's .ods.

This module is imported only when a workbook is read, because openpyxl and xlrd are slow to load.
"""

import datetime
import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any
from xml.etree.ElementTree import Element, fromstring, iterparse

import xlrd
from openpyxl.reader.excel import ExcelReader, _find_workbook_part
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_datetime
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, to_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import ARC_STYLE, REL_NS, SHEET_MAIN_NS
from xlfmt import format_value

from trainables.core.errors import InputError
from trainables.datasets.readers.cells import FormattedCell, Sheet
from trainables.datasets.readers.records import UNSAVED_FORMULA, error_cell

SHORT_DATE = "m/d/yyyy"
# Excel shows these formats differently from the standard. The last of them are the dates of East Asian editions.
EXCEL_FORMATS = {
    14: SHORT_DATE,
    22: f"{SHORT_DATE} h:mm",
    44: '"$"#,##0.00;("$"#,##0.00)',
    47: "mm:ss.0",
    **dict.fromkeys((*range(27, 32), 36, *range(50, 59)), "yyyy/m/d"),
    **dict.fromkeys(range(32, 36), "h:mm"),
}
# xlfmt drops the stops of dd.mm.yyyy unless they are quoted.
_BARE_STOP = re.compile(r'("[^"]*"|\\.)|\.(?!0)')

OFFICE, STYLE, TABLE, TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "style", "table", "text")
)
LIBREOFFICE_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
LAST_COLUMN = 2**14
VALUES = ("string-value", "value", "date-value", "time-value", "boolean-value")


def _format_cell(value: float, number_format: str, date1904: bool) -> str:
    """Formats a number, a date or a truth value as an English Excel shows it."""
    if isinstance(value, bool):
        return str(value).upper()
    # With no format, a narrow column shows a long id as 1.23E+11, which is not what anyone means by it.
    text, date = str(int(value)) if math.isfinite(value) and value == int(value) else f"{value:.15g}", None
    if number_format.lower() not in ("general", "@"):
        with suppress(ValueError, ArithmeticError):  # Excel shows #### for such a value.
            is_date = is_datetime(number_format.lower()) in ("date", "datetime")
            code = _BARE_STOP.sub(lambda found: found[1] or '"."', number_format) if is_date else number_format
            text = " ".join(format_value(value, code, date1904).split())
            if is_date and value >= 1 and value == int(value):
                date = from_excel(value, MAC_EPOCH if date1904 else WINDOWS_EPOCH)
    return FormattedCell(text, value, number_format, date)


def xlsx_sheets(content: bytes, file: object) -> Iterator[Sheet]:
    """Yields the sheets of an Excel workbook, .xlsx or .xlsm.

    openpyxl's `load_workbook` is not used: it fills in every empty cell, and refuses a file over a font that it
    dislikes.
    """
    book = ExcelReader(io.BytesIO(content), read_only=True, keep_links=False)
    book.read_manifest()
    if any(name.endswith("workbook.bin") for name in book.valid_files):
        raise InputError(f"{file}: this is a binary Excel workbook. Save it as an Excel Workbook (.xlsx).")
    if b"purl.oclc.org" in book.archive.read(_find_workbook_part(book.package).PartName[1:]):
        book.archive = _StrictArchive(io.BytesIO(content))
    book.read_strings()
    book.read_workbook()
    settings = fromstring(book.archive.read(book.parser.workbook_part_name))
    strings = list(map(_unescaped, book.shared_strings))
    formats = _number_formats(fromstring(book.archive.read(ARC_STYLE))) if ARC_STYLE in book.valid_files else {}
    is_stale = settings.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    for entry, link in book.parser.find_sheets():
        sheet = Sheet(entry.name, file, entry.state not in ("visible", None))
        if not sheet.is_hidden and link.Type.endswith("/worksheet"):
            with book.archive.open(link.target) as source, warnings.catch_warnings(action="ignore"):
                _fill_from_xlsx(sheet, _XlsxParser(source, strings, formats, book.wb.epoch == MAC_EPOCH, is_stale))
        yield sheet


class _StrictArchive(zipfile.ZipFile):
    """A Strict Open XML workbook, read with the usual namespaces in place of its own, which openpyxl does not know."""

    def open(self, *arguments: Any, **options: Any) -> io.BytesIO:
        with super().open(*arguments, **options) as part:
            text = part.read().replace(b"http://purl.oclc.org/ooxml/spreadsheetml/main", SHEET_MAIN_NS.encode())
        text = text.replace(b"http://purl.oclc.org/ooxml/officeDocument/relationships", REL_NS.encode())
        return io.BytesIO(text.replace(b' conformance="strict"', b"").replace(b' dateCompatibility="0"', b""))


class _XlsxParser(WorkSheetParser):  # type: ignore[misc]
    """A worksheet parser that gives each cell as its column and its text."""

    def __init__(self, source: Any, strings: list[str], formats: dict[int, str], date1904: bool, is_stale: bool):
        super().__init__(source, strings, data_only=True)
        self._formats, self._date1904, self._is_stale = formats, date1904, is_stale

    def parse_cell(self, element: Element) -> tuple[int, str]:
        cell = super().parse_cell(element)
        return cell["column"], self._text(element, cell["value"], cell["style_id"])

    def _text(self, element: Element, value: Any, style: int) -> str:
        kind = element.get("t", "n")
        # A script leaves a formula's value out, or writes 0 and asks Excel to calculate it on opening.
        is_missing = value is None or (self._is_stale and kind == "n" and value == 0)
        if is_missing and kind != "str" and element.find(FORMULA_TAG) is not None:
            return UNSAVED_FORMULA
        if value is None:
            return ""
        if kind == "e":
            return error_cell(value)
        if isinstance(value, str):
            return value if kind == "s" else _unescaped(value)
        if kind == "d":
            return _format_cell(to_excel(value), self._formats.get(style, "yyyy-mm-dd"), date1904=False)
        return _format_cell(value, self._formats.get(style, "General"), self._date1904)


def _fill_from_xlsx(sheet: Sheet, parser: _XlsxParser) -> None:
    for row, cells in parser.parse():
        sheet.add(row, dict(cells))
    if parser.merged_cells:
        sheet.merged += [(each.min_col, each.min_row, each.max_row) for each in parser.merged_cells.mergeCell]


def _number_formats(styles: Element) -> dict[int, str]:
    """Returns the number format of each cell style."""
    own = {int(each.attrib["numFmtId"]): each.attrib["formatCode"] for each in styles.iterfind("{*}numFmts/{*}numFmt")}
    codes = BUILTIN_FORMATS | EXCEL_FORMATS | own
    used = (int(each.get("numFmtId", 0)) for each in styles.iterfind("{*}cellXfs/{*}xf"))
    return {style: codes.get(code, "General") for style, code in enumerate(used)}


def _unescaped(text: str) -> str:
    if "_x" in text:  # A character beyond 16 bits may be escaped as its two halves.
        text = unescape(text).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
    return text.replace("\r\n", "\n")


def xls_sheets(content: bytes, file: object) -> Iterator[Sheet]:
    """Yields the sheets of an Excel 97 to 2003 workbook, .xls."""
    # Without a log file, xlrd prints its remarks on standard output.
    book = xlrd.open_workbook(file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    codes = {code: each.format_str for code, each in book.format_map.items()} | EXCEL_FORMATS
    formats = [codes.get(style.format_key) or "General" for style in book.xf_list]

    def text(cell: xlrd.sheet.Cell) -> str:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return error_cell(xlrd.error_text_from_code[cell.value])
        if isinstance(cell.value, str):
            return cell.value.replace("\r\n", "\n")
        value = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
        return _format_cell(value, formats[cell.xf_index], bool(book.datemode))

    for stored in book.sheets():
        sheet = Sheet(stored.name, file, bool(stored.visibility))
        if not sheet.is_hidden:
            for row, cells in enumerate(stored.get_rows(), start=1):
                sheet.add(row, dict(enumerate(map(text, cells), start=1)))
            sheet.merged += [(left + 1, top + 1, bottom) for top, bottom, left, _ in stored.merged_cells]
        yield sheet


def ods_sheets(content: IO[bytes], file: object) -> Iterator[Sheet]:
    """Yields the sheets of an OpenDocument spreadsheet, .ods, which stores the text that each cell shows."""
    hidden_styles = set()
    sheet, row = Sheet("", file), 1
    for _, element in iterparse(content):
        if element.tag == f"{STYLE}style" and element.find(f"*[@{TABLE}display='false']") is not None:
            hidden_styles.add(element.get(f"{STYLE}name"))
        elif element.tag == f"{TABLE}table-row":
            row += _add_ods_row(sheet, row, element)
            element.clear()
        elif element.tag == f"{TABLE}table":
            sheet.name = element.get(f"{TABLE}name", "")
            sheet.is_hidden = element.get(f"{TABLE}style-name") in hidden_styles
            yield sheet
            sheet, row = Sheet("", file), 1


def _add_ods_row(sheet: Sheet, row: int, element: Element) -> int:
    """Adds a row element to the sheet, and returns the number of equal rows that it stands for."""
    cells: dict[int, str] = {}
    column = 1
    for cell in element:
        after = min(column + _ods_number(cell, "columns-repeated"), LAST_COLUMN + 1)
        if text := _ods_text(cell, sheet):
            cells |= dict.fromkeys(range(column, after), text)
            if (spanned := _ods_number(cell, "rows-spanned")) > 1:
                sheet.merged.append((column, row, row + spanned - 1))
        column = after
    sheet.add(row, cells, repeats := _ods_number(element, "rows-repeated"))
    return repeats


def _ods_number(element: Element, what: str) -> int:
    return max(1, int(element.get(f"{TABLE}number-{what}", 1)))


def _ods_text(cell: Element, sheet: Sheet) -> str:
    lines = ["".join(_ods_pieces(paragraph, sheet)) for paragraph in cell.iterfind(f"{TEXT}p")]
    values = [value for name in VALUES if (value := cell.get(OFFICE + name)) is not None]
    if not (lines or values):
        return UNSAVED_FORMULA if cell.get(f"{TABLE}formula") else ""
    text = "\n".join(lines or values[:1]).replace("\r\n", "\n")
    if cell.get(LIBREOFFICE_TYPE) == "error":
        return error_cell(text)
    if day := re.fullmatch(r"(\d{4}-\d\d-\d\d)(T00:00:00)?", cell.get(f"{OFFICE}date-value", "")):
        return FormattedCell(text, date=datetime.date.fromisoformat(day[1]))
    number = cell.get(f"{OFFICE}value")
    is_number = cell.get(f"{OFFICE}value-type") in ("float", "percentage", "currency")
    return FormattedCell(text, float(number)) if is_number and number else text


def _ods_pieces(element: Element, sheet: Sheet) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if child.tag == f"{TEXT}s":
            sheet.count(spaces := max(1, int(child.get(f"{TEXT}c", 1))))
            yield " " * spaces
        elif child.tag == f"{TEXT}tab":
            yield "\t"
        elif child.tag == f"{TEXT}line-break":
            yield "\n"
        elif child.tag.startswith(TEXT):  # A cell's comment has another namespace, and is left out.
            yield from _ods_pieces(child, sheet)
        yield child.tail or ""
