"""The sheets of an Excel 97 to 2003 workbook: .xls."""

import io
from collections.abc import Iterator

import xlrd

from trainables.datasets.readers.cells import BUILT_IN_FORMATS, Sheet, shown
from trainables.datasets.readers.faults import error_cell


def xls_sheets(content: bytes, file: object) -> Iterator[Sheet]:
    # Its remarks on a file would go to standard output.
    book = xlrd.open_workbook(file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    codes = {code: each.format_str for code, each in book.format_map.items()} | BUILT_IN_FORMATS
    formats = [codes.get(style.format_key) or "General" for style in book.xf_list]

    def text(cell: xlrd.sheet.Cell) -> str:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return error_cell(xlrd.error_text_from_code[cell.value])
        if isinstance(cell.value, str):
            return cell.value.replace("\r\n", "\n")
        value = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
        return shown(value, formats[cell.xf_index], bool(book.datemode))

    for stored in book.sheets():
        sheet = Sheet(stored.name, file, bool(stored.visibility))
        if not sheet.is_hidden:
            for row, cells in enumerate(stored.get_rows(), start=1):
                sheet.add(row, dict(enumerate(map(text, cells), start=1)))
            sheet.merged += [(left + 1, top + 1, bottom) for top, bottom, left, _ in stored.merged_cells]
        yield sheet
