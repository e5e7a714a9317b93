"""Reads the sheets of Excel and OpenDocument workbooks as tables of questions."""

import io
import zipfile
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from trainables.core.errors import InputError, quoted
from trainables.core.files import ZIP_MAGIC, check_size, read_bytes
from trainables.datasets.readers.alignment import occurs_as_words
from trainables.datasets.readers.cells import FormattedCell, Sheet
from trainables.datasets.readers.records import FieldNames, NoValue, Record, has_text_as_context
from trainables.datasets.readers.tables import HEADER_WITHIN_LINES, NoHeader, fill_contexts_down, find_header

WORKBOOK_MAGICS = (ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

Rows = list[tuple[str, Record]]


def workbook_rows(
    content: bytes, file: object, names: FieldNames, notes: Counter[str], chosen: Collection[str] = ()
) -> Rows:
    """Returns the rows of the chosen sheets, or else of every visible sheet with a header, each with its place."""
    refusals, tables, size = [], [], 0
    for sheet in _sheets(content, file):
        if sheet.is_hidden:
            notes["hidden_sheets"] += 1
        elif sheet.rows and (not chosen or sheet.name in chosen):
            try:
                tables.append(_table(sheet, names, notes))
            except NoHeader as error:
                refusals.append(error)
            check_size(size := size + sheet.size, f"{file}, with its repeated cells written out")
    if refusals and not tables:
        raise max(refusals, key=lambda each: each.known)
    notes["skipped_sheets"] += len(refusals)
    notes["joined_sheets"] += len(tables) if len(tables) > 1 else 0
    return [row for table in tables for row in table]


def sheets_with_questions(path: Path, names: FieldNames) -> list[str]:
    """Lists the visible sheets that have a header and a row below it. A file not named as a workbook has none."""
    if not (path.is_file() and path.name.lower().removesuffix(".gz").endswith(WORKBOOK_SUFFIXES)):
        return []
    if not (content := read_bytes(path)).startswith(WORKBOOK_MAGICS):
        return []
    found = []
    for sheet in _sheets(content, path):
        with suppress(NoHeader):
            if not sheet.is_hidden and _header(sheet, names)[0] < max(sheet.rows):
                found.append(sheet.name)
    return found


def _sheets(content: bytes, file: object) -> Iterator[Sheet]:
    from trainables.datasets.readers.workbook_parsers import ods_sheets, xls_sheets, xlsx_sheets

    try:
        if not content.startswith(ZIP_MAGIC):
            yield from xls_sheets(content, file)
            return
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), file)
            if "content.xml" in archive.namelist():
                yield from ods_sheets(archive.open("content.xml"), file)
            else:
                yield from xlsx_sheets(content, file)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The libraries raise whatever a damaged part happens to cause.
        raise InputError(
            f"{file}: a zip archive, or an Excel workbook that is damaged or has a password ({error}). "
            "Unpack it, or save the sheet again."
        ) from error


def _place(sheet: Sheet) -> str:
    return f"{sheet.file}, sheet {quoted(sheet.name)}"


def _header(sheet: Sheet, names: FieldNames) -> tuple[int, dict[int, str]]:
    """Returns the number of a sheet's header row, and the name of each column."""
    opening = [sheet.rows.get(row, {}) for row in range(1, HEADER_WITHIN_LINES + 1)]
    above, _, _ = find_header(([list(cells.values())] for cells in opening), _place(sheet), names)
    return above + 1, opening[above]


def _table(sheet: Sheet, names: FieldNames, notes: Counter[str]) -> Rows:
    header_row, header = _header(sheet, names)
    keys = names.keys(header.values())
    # Cells in other columns are not read, so a remark beside the table makes no row.
    body = {row: dict(cells) for row, cells in sheet.rows.items() if row > header_row and cells.keys() & header.keys()}
    _unmerge(sheet, body)
    rows = [
        (f"{_place(sheet)}, row {row}", {name: cells.get(column, "") for column, name in header.items()})
        for row, cells in sorted(body.items())
        if cells != header
    ]
    notes["skipped_rows"] += sum(row < header_row for row in sheet.rows) + len(body) - len(rows)
    records = [record for _, record in rows]
    notes["filled_contexts"] += fill_contexts_down(records, keys)
    for record in records:
        _resolve_cells(record, keys)
    return rows


def _unmerge(sheet: Sheet, body: dict[int, dict[int, str]]) -> None:
    """Copies a merged cell's text into all of its rows. A context is often merged down the rows of its questions."""
    rows = sorted(body)
    for column, top, bottom in sheet.merged:
        if text := body.get(top, {}).get(column):
            below = rows[bisect_right(rows, top) : bisect_right(rows, bottom)]
            sheet.count(len(text) * len(below))
            for row in below:
                body[row][column] = text


def _resolve_cells(record: Record, keys: dict[str, str]) -> None:
    """Replaces formatted cells with plain values: an offset by its number, and an answer by the context's spelling."""
    context = record[keys["text" if has_text_as_context(keys) else "context"]]
    answer = keys.get("answers") or keys.get("text")
    for key, cell in record.items():
        if isinstance(cell, FormattedCell) and key == keys.get("answer_start"):
            record[key] = str(cell) if cell.number is None else cell.number
        elif isinstance(cell, FormattedCell) and key == answer:
            record[key] = next((each for each in cell.spellings() if occurs_as_words(each, context)), str(cell))
        elif isinstance(cell, FormattedCell):
            record[key] = str(cell)
    for field in ("id", "title", "document", "document_id"):
        if field in keys and isinstance(record[keys[field]], NoValue):
            record[keys[field]] = ""
