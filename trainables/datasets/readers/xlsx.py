"""The sheets of an Excel workbook: .xlsx and .xlsm."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, fromstring

from openpyxl.reader.excel import ExcelReader, _find_workbook_part
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.datetime import MAC_EPOCH, to_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import ARC_STYLE, REL_NS, SHEET_MAIN_NS

from trainables.core.errors import InputError
from trainables.datasets.readers.cells import BUILT_IN_FORMATS, Sheet, shown
from trainables.datasets.readers.faults import UNSAVED_FORMULA, error_cell


def xlsx_sheets(content: bytes, file: object) -> Iterator[Sheet]:
    """`load_workbook` is not used: it fills in every empty cell, and refuses a file over a font that it dislikes."""
    book = ExcelReader(io.BytesIO(content), read_only=True, keep_links=False)
    book.read_manifest()
    if any(name.endswith("workbook.bin") for name in book.valid_files):
        raise InputError(f"{file}: this is a binary Excel workbook. Save it as an Excel Workbook (.xlsx).")
    if b"purl.oclc.org" in book.archive.read(_find_workbook_part(book.package).PartName[1:]):
        book.archive = _StrictArchive(io.BytesIO(content))
    book.read_strings()
    book.read_workbook()
    settings = fromstring(book.archive.read(book.parser.workbook_part_name))
    strings = list(map(_as_typed, book.shared_strings))
    formats = _number_formats(fromstring(book.archive.read(ARC_STYLE))) if ARC_STYLE in book.valid_files else {}
    is_stale = settings.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    for entry, link in book.parser.find_sheets():
        sheet = Sheet(entry.name, file, entry.state not in ("visible", None))
        if not sheet.is_hidden and link.Type.endswith("/worksheet"):
            with book.archive.open(link.target) as source, warnings.catch_warnings(action="ignore"):
                _fill(sheet, _Parser(source, strings, formats, book.wb.epoch == MAC_EPOCH, is_stale))
        yield sheet


class _StrictArchive(zipfile.ZipFile):
    """A Strict Open XML workbook, with the usual namespaces in place of its own, which openpyxl does not know."""

    def open(self, *arguments: Any, **options: Any) -> io.BytesIO:
        with super().open(*arguments, **options) as part:
            text = part.read().replace(b"http://purl.oclc.org/ooxml/spreadsheetml/main", SHEET_MAIN_NS.encode())
        text = text.replace(b"http://purl.oclc.org/ooxml/officeDocument/relationships", REL_NS.encode())
        return io.BytesIO(text.replace(b' conformance="strict"', b"").replace(b' dateCompatibility="0"', b""))


class _Parser(WorkSheetParser):  # type: ignore[misc]
    """Gives each cell as its column and its text."""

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
            return value if kind == "s" else _as_typed(value)
        if kind == "d":
            return shown(to_excel(value), self._formats.get(style, "yyyy-mm-dd"), date1904=False)
        return shown(value, self._formats.get(style, "General"), self._date1904)


def _fill(sheet: Sheet, parser: _Parser) -> None:
    for row, cells in parser.parse():
        sheet.add(row, dict(cells))
    if parser.merged_cells:
        sheet.merged += [(each.min_col, each.min_row, each.max_row) for each in parser.merged_cells.mergeCell]


def _number_formats(styles: Element) -> dict[int, str]:
    """The format of each cell style."""
    own = {int(each.attrib["numFmtId"]): each.attrib["formatCode"] for each in styles.iterfind("{*}numFmts/{*}numFmt")}
    codes = BUILTIN_FORMATS | BUILT_IN_FORMATS | own
    used = (int(each.get("numFmtId", 0)) for each in styles.iterfind("{*}cellXfs/{*}xf"))
    return {style: codes.get(code, "General") for style, code in enumerate(used)}


def _as_typed(text: str) -> str:
    return unescape(text).replace("\r\n", "\n")
