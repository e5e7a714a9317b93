"""Reads CSV and TSV files as spreadsheets and scripts save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import islice

from trainables.core.errors import InputError, quoted
from trainables.core.files import MAX_FILE_BYTES
from trainables.core.wording import counted
from trainables.datasets.readers.records import (
    BadRecord,
    FieldNames,
    Record,
    column_option,
    error_at,
    has_text_as_context,
    is_blank,
)

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
LONGEST_HEADER = 100_000
TEXT_FIELDS = {"question", "context", "text"}

Row = tuple[str, list[str]]
"""The place and the cells of a row."""


class NoHeader(InputError):
    """No row of a table names both a context and a question column."""

    known = 0
    """The number of fields that the likeliest row names."""


def table_rows(text: str, file: object, names: FieldNames, notes: Counter[str]) -> list[tuple[str, Record]]:
    """Detects a table's separator and header, and returns each filled row below the header with its place."""
    csv.field_size_limit(MAX_FILE_BYTES)  # The default limit is shorter than a long context.
    lines = [line[:LONGEST_HEADER] for line in islice(_lines(text), HEADER_WITHIN_LINES)]
    readings = ([next(csv.reader([line], delimiter=each)) for each in SEPARATORS] for line in lines)
    header_at, which, header = find_header(readings, file, names)
    above, separator = lines[:header_at], SEPARATORS[which]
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
    body = [(place, cells) for place, cells in rows if cells != header]  # Joined files repeat the header.
    notes["skipped_rows"] += len(rows) - len(body) + sum(bool(line.strip(f'{SEPARATORS}" \n')) for line in above)
    _check_widths(body, header, separator)
    records = [(place, dict(zip(header, cells, strict=False))) for place, cells in body]
    notes["filled_contexts"] += fill_contexts_down([record for _, record in records], names.keys(header))
    if id_column := names.keys(header).get("id"):
        _restore_whole_ids([record for _, record in records], id_column)
    return records


def _lines(text: str) -> Iterator[str]:
    """Yields the lines of a text without byte-order marks, which joined files keep before each header."""
    return (found[0].lstrip("\ufeff") for found in re.finditer(r".*\n|.+", text))


def find_header(rows: Iterable[list[list[str]]], file: object, names: FieldNames) -> tuple[int, int, list[str]]:
    """Finds the first row that names a context and a question.

    Each row comes as a list of readings, one for each possible separator. Returns the index of the row, the index of
    the reading, and the header's cells.
    """
    nearest: tuple[int, int, list[str]] = (-1, 0, [])
    for number, readings in enumerate(rows):
        for which, cells in enumerate(readings):
            try:
                known = names.keys(cells)
            except BadRecord as error:
                raise error_at(f"{file}, row {number + 1}", error) from None
            if _missing_field(known) is None or (not names.needs_pairs and known.keys() & TEXT_FIELDS):
                return number, which, cells
            if len(known) > nearest[0] or ((len(known), number) == nearest[:2] and len(cells) > len(nearest[2])):
                nearest = (len(known), number, cells)
    raise _no_header(f"{file}, row {nearest[1] + 1}", nearest[2], names)


def _missing_field(known: dict[str, str]) -> str | None:
    if "context" not in known and not has_text_as_context(known):
        return "context"
    return None if "question" in known else "question"


def _no_header(place: str, cells: list[str], names: FieldNames) -> NoHeader:
    missing = _missing_field(names.keys(cells)) or "context"
    similar = get_close_matches(names.name_of(missing).lower(), [cell.strip().lower() for cell in cells], n=1)
    guess = f"Is {quoted(similar[0])} meant to be it? " if similar else ""
    error = NoHeader(
        f"{place}: no {quoted(names.name_of(missing))} column among {', '.join(map(quoted, cells[:20])) or 'its cells'}"
        f". {guess}Rename it, or give its name with {column_option(missing)}. "
        "Data is JSON, JSON Lines, parquet, or a workbook, CSV or TSV with a header."
    )
    error.known = len(names.keys(cells))
    return error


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
    """Tells whether every line of a TSV is a row, and stray quotation marks have joined some into one cell."""
    tabs = [line.count("\t") for line in islice(_lines(text), skipped, None) if line.strip('"\t\n ')]
    return len(tabs) > len(rows) and set(tabs) == {width - 1}


def _check_widths(rows: list[Row], header: list[str], separator: str) -> None:
    """Refuses a row of the wrong width. A stray separator shifts every later cell, even if the last one is empty."""
    named = max(number for number, name in enumerate(header, start=1) if name.strip())
    widths = Counter(len(cells) for _, cells in rows)
    for place, cells in rows:
        is_usual = len(cells) <= len(header) or len(widths) == 1
        if len(cells) < named or not is_usual or any(map(str.strip, cells[len(header) :])):
            raise InputError(
                f"{place}: has {counted(len(cells), 'cell')}, and the header has {named}. Give every row one for each "
                f"column, also where it is empty, and put text that holds {separator!r} or a line break in quotes."
            )


def fill_contexts_down(records: list[Record], keys: dict[str, str]) -> int:
    """Copies a context into the blank cells below it, if the answers there stand in it. Returns the rows filled."""
    if "context" not in keys or "answers" not in keys:
        return 0
    context, gaps, above = keys["context"], [], None
    for record in records:
        if not is_blank(record[context]):
            above = record
        elif above and not is_blank(record[keys["question"]]):
            gaps.append((record, above))
    answers = [(answer, above) for record, above in gaps if (answer := record[keys["answers"]].strip())]
    held = sum(answer.lower() in above[context].lower() for answer, above in answers)
    if held < 2 or 2 * held <= len(answers):  # A single match may be chance.
        return 0
    for record, above in gaps:
        for key in (keys[field] for field in ("context", "title", "document", "document_id") if field in keys):
            record[key] = above[key] if is_blank(record[key]) else record[key]
    return len(gaps)


def _restore_whole_ids(records: list[Record], column: str) -> None:
    """Turns ids such as 7.0 back into 7. pandas writes them as floats once a column has a gap."""
    if all(re.fullmatch(r"(\d+\.0)?", record[column]) for record in records):
        for record in records:
            record[column] = record[column].removesuffix(".0")
