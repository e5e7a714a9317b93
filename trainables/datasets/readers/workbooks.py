"""Excel and OpenDocument workbooks as rows."""

import datetime
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from trainables.core.errors import InputError, quoted
from trainables.core.files import ZIP_MAGIC
from trainables.core.limits import check_size
from trainables.datasets.readers.fields import FieldNames, Record, as_text
from trainables.datasets.readers.tables import HEADER_WITHIN_LINES, NoHeader, find_header

WORKBOOK_MAGICS = (ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
_ERROR_CELL = re.compile(rb'<c [^<>]*?\bt="e"')


def workbook_rows(content: bytes, file: object, names: FieldNames, notes: Counter[str]) -> Iterator[tuple[str, Record]]:
    """The rows of every visible sheet that has a header, each with its place."""
    refusals, read = [], 0
    for name, rows in _sheets(content, file, notes).items():
        place = f"{file}, sheet {quoted(name)}"
        try:
            above, _, header = find_header(([cells] for cells in rows[:HEADER_WITHIN_LINES]), place, names)
        except NoHeader as error:
            refusals.append(error)
            continue
        read += 1
        notes["skipped_rows"] += sum(map(_is_filled, rows[:above]))
        for number, cells in enumerate(rows[above + 1 :], start=above + 2):
            if cells == header:
                notes["skipped_rows"] += 1
            elif _is_filled(cells):
                yield f"{place}, row {number}", dict(zip(header, cells, strict=True))
    if refusals and not read:
        raise max(refusals, key=lambda each: each.known)
    notes["skipped_sheets"] += len(refusals)
    notes["joined_sheets"] += read if read > 1 else 0


def _sheets(content: bytes, file: object, notes: Counter[str]) -> dict[str, list[list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        if content.startswith(ZIP_MAGIC):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                check_size(sum(member.file_size for member in archive.infolist()), file)
                # calamine gives an error such as #NAME? as an empty cell, which would pass for no answer.
                parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
                notes["error_cells"] += sum(len(_ERROR_CELL.findall(archive.read(name))) for name in parts)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            each.name: _cells(book.get_sheet_by_name(each.name))
            for each in book.sheets_metadata
            if each.visible == SheetVisibleEnum.Visible and each.typ == SheetTypeEnum.WorkSheet
        }
        notes["hidden_sheets"] += sum(each.visible != SheetVisibleEnum.Visible for each in book.sheets_metadata)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError) as error:
        raise InputError(
            f"{file}: a zip archive, or an Excel workbook that is damaged or has a password ({error}). "
            "Unpack it, or save the sheet again."
        ) from error
    return {name: rows for name, rows in sheets.items() if any(map(_is_filled, rows))}


def _cells(sheet: Any) -> list[list[str]]:
    rows = [list(map(_shown, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A context is often merged down the rows of its questions, and only the first of them stores it.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _shown(cell: Any) -> str:
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        cell = cell.date()
    return as_text(cell, "cell").replace("\r\n", "\n")


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))
