"""Turning a user's file into Python values, with errors that name the place."""

import gzip
import json
import os
import zlib
from pathlib import Path
from typing import Any

from trainables.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"
PARQUET_MAGIC = b"PAR1"


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text)).resolve()  # noqa: PTH111 (Path's own raises on an unknown user)


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    try:
        content = path.read_bytes()
        return gzip.decompress(content) if content.startswith(GZIP_MAGIC) else content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: broken gzip file ({error}). Download or pack it again.") from error
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.")


def load(path: Path) -> Any:
    """A JSON file's value, or a parquet file's rows."""
    content = read_bytes(path)
    if not content.strip():
        raise InputError(f"{path}: the file is empty. Download or export it again.")
    return _parquet_rows(path, content) if content.startswith(PARQUET_MAGIC) else _json_value(path, content)


def _json_value(path: Path, content: bytes) -> Any:
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "Correct it there, or export the file again as JSON."
        ) from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not Unicode text. Save the file as UTF-8.") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}: not usable as JSON ({error}). Export the file again.") from error


def _parquet_rows(path: Path, content: bytes) -> list[dict[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return pq.ParquetFile(pa.BufferReader(content)).read().to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: broken parquet file ({error}). Download or export it again.") from error
