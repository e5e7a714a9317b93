"""CSV and TSV as spreadsheets and scripts save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice

from trainables.core.errors import InputError, quoted
from trainables.core.limits import MAX_FILE_BYTES
from trainables.datasets.readers.fields import BadRecord, Record, error_at, keys_of_fields

SEPARATORS = ",;\t|"
NEEDED = ("context", "question")
HEADER_WITHIN_LINES = 50
LONGEST_HEADER = 100_000

Row = tuple[str, list[str]]
"""Its place and its cells."""


def table_rows(text: str, file: object, notes: Counter[str]) -> list[tuple[str, Record]]:
    """Each row below the header that is not empty, with its place."""
    csv.field_size_limit(MAX_FILE_BYTES)  # the default is below a long context
    above, separator, header = _find_header(text, file)
    is_spaced = all(cell.startswith(" ") for cell in header[1:] if cell)
    # Much TSV has no quoting at all, and a cell may then open with a quotation mark.
    may_be_unquoted = separator == "\t" and '"' not in next(islice(_lines(text), len(above), None))
    try:
        rows = list(_rows(text, file, len(above), separator, is_spaced, csv.QUOTE_MINIMAL))
        is_unquoted = may_be_unquoted and _joins_whole_rows(rows, text, len(above), len(header))
    except InputError:
        if not (is_unquoted := may_be_unquoted):
            raise
    if is_unquoted:
        rows = list(_rows(text, file, len(above), separator, is_spaced, csv.QUOTE_NONE))
    (_, header), *rows = rows
    body = [(place, cells) for place, cells in rows if cells != header]  # joined files repeat it
    notes["skipped_rows"] += len(rows) - len(body) + sum(bool(line.strip(f'{SEPARATORS}" \n')) for line in above)
    _check_widths(body, header, separator)
    records = [(place, dict(zip(header, cells, strict=False))) for place, cells in body]
    if id_column := keys_of_fields(tuple(header)).get("id"):
        _restore_whole_ids([record for _, record in records], id_column)
    return records


def _lines(text: str) -> Iterator[str]:
    """Files that were joined keep their byte-order marks, before each header."""
    return (found[0].lstrip("\ufeff") for found in re.finditer(r".*\n|.+", text))


def _find_header(text: str, file: object) -> tuple[list[str], str, list[str]]:
    """The lines above the header, the separator, and the header's cells."""
    lines = [line[:LONGEST_HEADER] for line in islice(_lines(text), HEADER_WITHIN_LINES)]
    nearest: tuple[int, int, list[str]] = (0, 1, next(csv.reader(lines[:1]), []))
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator))
            with suppress(BadRecord):
                known = keys_of_fields(tuple(cells))
                if not all(field in known for field in NEEDED):
                    nearest = max(nearest, (len(known), number + 1, cells), key=lambda each: each[0])
                    continue
            _check_distinct(cells, f"{file}, row {number + 1}")
            return lines[:number], separator, cells
    raise _no_header(file, *nearest[1:])


def _check_distinct(header: list[str], place: str) -> None:
    try:
        keys_of_fields(tuple(header))
    except BadRecord as error:
        raise error_at(place, error) from None


def _no_header(file: object, row: int, cells: list[str]) -> InputError:
    missing = next(field for field in NEEDED if field not in keys_of_fields(tuple(cells)))
    similar = get_close_matches(missing, [cell.strip().lower() for cell in cells], n=1)
    fix = f"Is {quoted(similar[0])} meant to be it?" if similar else "Name the columns context, question and answer."
    return InputError(
        f"{file}, row {row}: no '{missing}' column among {', '.join(map(quoted, cells[:12])) or 'its cells'}. "
        f"{fix} Data is JSON, JSON Lines, parquet, or CSV or TSV with a header."
    )


def _rows(text: str, file: object, skipped: int, separator: str, is_spaced: bool, quoting: int) -> Iterator[Row]:
    lines = islice(_lines(text), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=is_spaced, quoting=quoting, strict=True)  # type: ignore[arg-type]
    row = skipped
    while True:
        row, line = row + 1, skipped + reader.line_num + 1
        place = f"{file}, row {row}" + (f" (line {line})" if line != row else "")
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(
                f"{place}: a quotation mark is not closed at the end of its cell ({error}). "
                'Put the cell in quotes, and write "" for a quotation mark within it.'
            ) from error
        if any(map(str.strip, cells)):
            yield place, cells


def _joins_whole_rows(rows: list[Row], text: str, skipped: int, width: int) -> bool:
    """Whether every line of a TSV is a row, and two stray quotation marks made one cell of all between them."""
    tabs = [line.count("\t") for line in islice(_lines(text), skipped, None) if line.strip('"\t\n ')]
    return len(tabs) > len(rows) and set(tabs) == {width - 1}


def _check_widths(rows: list[Row], header: list[str], separator: str) -> None:
    """A stray separator moves every later cell into the wrong column, also when the last one is empty."""
    named = max(number for number, name in enumerate(header, start=1) if name.strip())
    widths = Counter(len(cells) for _, cells in rows)
    for place, cells in rows:
        is_usual = len(cells) <= len(header) or len(widths) == 1
        if len(cells) < named or not is_usual or any(map(str.strip, cells[len(header) :])):
            raise InputError(
                f"{place}: has {len(cells)} cells, and the header has {named}. Give every row one for each column, "
                f"also where it is empty, and put text that holds {separator!r} or a line break in quotes."
            )


def _restore_whole_ids(records: list[Record], column: str) -> None:
    """pandas writes 7.0 for 7 once a column has a gap."""
    if all(re.fullmatch(r"(\d+\.0)?", record[column]) for record in records):
        for record in records:
            record[column] = record[column].removesuffix(".0")
