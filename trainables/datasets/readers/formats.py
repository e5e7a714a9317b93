"""Detects the format of a file and reads its entries, each with its place for error messages."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from trainables.core.errors import InputError, quoted
from trainables.core.files import MAX_NESTING, check_size, decode, read_bytes, too_deep
from trainables.datasets.readers.annotations import columns_to_read
from trainables.datasets.readers.records import BadRecord, FieldNames, error_at
from trainables.datasets.readers.tables import table_rows
from trainables.datasets.readers.workbooks import WORKBOOK_MAGICS, WORKBOOK_SUFFIXES, workbook_rows

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")
SUFFIXES = (".parquet", *JSON_SUFFIXES, *TABLE_SUFFIXES, *WORKBOOK_SUFFIXES)
PARQUET_MAGIC = b"PAR1"
PARQUET_BATCH_ROWS = 256
UNREAD_FORMATS = {
    **dict.fromkeys(WORKBOOK_MAGICS, "a zip archive or an Excel workbook. Name a JSON file"),
    b"\xff\xff\xff\xff": "an Arrow file, as `save_to_disk` writes. Write the data set with `to_parquet` or `to_json`",
    b"BZh91AY&SY": "packed with bzip2. Unpack it, or pack it with gzip",
    b"\xfd7zXZ\0": "packed with xz. Unpack it, or pack it with gzip",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it, or pack it with gzip",
    b"version https://git-lfs": "a Git LFS pointer, and not the data. Run `git lfs pull`",
}

_VISIBLE = re.compile(r"[^\s\ufeff]")  # Files that were joined keep their byte-order marks.


def plain_name(name: str) -> str:
    """Returns a file's name in lower case and without .gz."""
    return name.lower().removesuffix(".gz")


def read_entries(
    path: Path, names: FieldNames, encoding: str | None, notes: Counter[str], sheets: Collection[str] = ()
) -> Iterable[tuple[str, Any]]:
    """Reads each row or JSON value of a file with its place. The content decides the format, before the name does."""
    content = read_bytes(path)
    if content.startswith(PARQUET_MAGIC):
        return _parquet_rows(content, path, names)
    if content.startswith(WORKBOOK_MAGICS):
        return workbook_rows(content, path, names, notes, sheets)
    text, code_page = text_of(content, path, encoding)
    del content
    if code_page:
        notes["code_page"] = code_page
    name = plain_name(path.name)
    opening = text[:100].lstrip()
    is_json = opening.startswith(("{", "[")) and not name.endswith(TABLE_SUFFIXES)
    if is_json or opening.startswith(('{"', "[{")) or name.endswith(JSON_SUFFIXES):
        return json_values(text, path)
    return table_rows(text, path, names, notes)


def text_of(content: bytes, path: Path, encoding: str | None) -> tuple[str, int | None]:
    """Decodes a text file, and returns its code page too if that was guessed. Files that cannot be data are refused."""
    for magic, what in UNREAD_FORMATS.items():
        if content.startswith(magic):
            raise InputError(f"{path}: this is {what}.")
    text, code_page = decode(content, path, encoding)
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty. Download or export it again.")
    if text[:100].lstrip().lower().startswith(("<!doctype html", "<html")):
        raise InputError(f"{path}: this is a web page, and not the data. Download the raw file.")
    return text, code_page


def _parquet_rows(content: bytes, path: Path, names: FieldNames) -> Iterator[tuple[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        columns = columns_to_read(file.schema_arrow.names, names)
        check_size(sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)), path)
        # The metadata counts a repeated text once, so the rows are measured too, before any is kept.
        size = 0
        for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=columns):
            check_size(size := size + batch.nbytes, path)
        rows = (row for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=columns) for row in batch.to_pylist())
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, start=1))
    except BadRecord as error:
        raise error_at(str(path), error) from None
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: broken parquet file ({error}). Download or export it again.") from error


def json_values(text: str, file: object) -> Iterator[tuple[str, Any]]:
    """Yields each value of a JSON or JSON Lines text with its place: the file, and the line if there are several."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, counted_to, ahead = 1, 0, _VISIBLE.search(text)
    while ahead:
        start = ahead.start()
        line += text.count("\n", counted_to, start)
        is_first = ahead.pos == 0
        place = str(file) if is_first else f"{file}, line {line}"
        value, end = _decode(decoder, text, start, file, place)
        _check_nesting(value, place)
        counted_to, ahead = start, _VISIBLE.search(text, end)
        yield f"{file}, line {line}" if ahead else place, value


def _decode(decoder: json.JSONDecoder, text: str, start: int, file: object, place: str) -> tuple[Any, int]:
    try:
        return decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 20) : error.pos + 20]
        fix = "Correct it there: JSON has no single quotes, comments, code fences or commas after the last item."
        if error.msg.startswith("Unterminated string") or not _VISIBLE.search(text, error.pos):
            fix = "The file ends too early. Download or export it again, or close what is open."
        raise InputError(
            f"{file}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}), near {near!r}. {fix}"
        ) from error
    except RecursionError as error:
        raise too_deep(place) from error
    except BadRecord as error:
        raise error_at(place, error) from error
    except ValueError as error:
        raise InputError(f"{place}: not usable as JSON ({error}). Export the file again.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):  # The parser would silently keep the last value.
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise BadRecord(f"the key {quoted(key)} is given twice in the object {quoted(mapping)}. Keep one")
    return mapping


def _check_nesting(value: Any, place: str) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) is dict or type(inner) is list
        ]
        if not level:
            return
    raise too_deep(place)
