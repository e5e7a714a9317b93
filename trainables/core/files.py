"""A user's file as bytes, within the limit on size."""

import gzip
import io
import os
import zlib
from pathlib import Path

from trainables.core import limits
from trainables.core.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGIC = b"PK\x03\x04"
CHUNK_BYTES = 2**20


def user_path(text: str) -> Path:
    """Makes a path that the user typed absolute, with `~` expanded and links followed."""
    return Path(os.path.expanduser(text)).resolve()  # noqa: PTH111 (Path's own raises on an unknown user)


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    """Returns a file's content, unpacked if it is gzipped. Raises InputError if it is unreadable or too large."""
    try:
        limits.check_size(path.stat().st_size, path, limit)
        with path.open("rb") as file:
            content = file.read(-1 if path.is_file() else (limit or limits.MAX_FILE_BYTES) + 1)  # A pipe has no size.
        limits.check_size(len(content), path, limit)
        if not content.startswith(GZIP_MAGIC):
            return content
        # The content is measured before it is kept, so that a file beyond the limit takes no memory.
        with gzip.open(io.BytesIO(content)) as unpacked:
            while unpacked.read(CHUNK_BYTES):
                limits.check_size(unpacked.tell(), path, limit)
            unpacked.seek(0)
            return unpacked.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: broken gzip file ({error}). Download or pack it again.") from error
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: OSError) -> InputError:
    """Returns the error to raise for a file that the system would not let us read."""
    return InputError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.")
