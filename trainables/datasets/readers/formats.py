"""From a file in any format to its entries, each with its place. Content decides the format, before the name."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from trainables.core.errors import InputError
from trainables.core.files import read_bytes
from trainables.core.limits import check_size
from trainables.core.text import decode
from trainables.datasets.readers.fields import BadRecord, FieldNames, error_at
from trainables.datasets.readers.json_values import json_values
from trainables.datasets.readers.tables import table_rows
from trainables.datasets.readers.tools import columns_to_read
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


def plain_name(name: str) -> str:
    return name.lower().removesuffix(".gz")


def entries(
    path: Path, names: FieldNames, encoding: str | None, notes: Counter[str], sheets: Collection[str] = ()
) -> Iterator[tuple[str, Any]]:
    content = read_bytes(path)
    if content.startswith(PARQUET_MAGIC):
        yield from _parquet_rows(content, path, names)
        return
    if content.startswith(WORKBOOK_MAGICS):
        yield from workbook_rows(content, path, names, notes, sheets)
        return
    text, code_page = text_of(content, path, encoding)
    del content
    if code_page:
        notes["code_page"] = code_page
    name = plain_name(path.name)
    opening = text[:100].lstrip()
    is_json = opening.startswith(("{", "[")) and not name.endswith(TABLE_SUFFIXES)
    if is_json or opening.startswith(('{"', "[{")) or name.endswith(JSON_SUFFIXES):
        yield from json_values(text, path)
    else:
        yield from table_rows(text, path, names, notes)


def text_of(content: bytes, path: Path, encoding: str | None) -> tuple[str, int | None]:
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
        # That size counts a repeated text once, so the rows are measured too, before any is kept.
        size = 0
        for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=columns):
            check_size(size := size + batch.nbytes, path)
        rows = (row for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=columns) for row in batch.to_pylist())
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, start=1))
    except BadRecord as error:
        raise error_at(str(path), error) from None
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: broken parquet file ({error}). Download or export it again.") from error
