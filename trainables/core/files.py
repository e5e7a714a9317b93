"""Reads a user's file as bytes or as text, in whichever encoding, within the limits on size."""

import codecs
import gzip
import io
import logging
import os
import unicodedata
import zlib
from pathlib import Path

from trainables.core.errors import InputError, printable, quoted

MAX_FILE_BYTES = 2**30
"""The largest data or predictions file, both on disk and unpacked.

Like the other limits it is far above real use, and stops a wrong file before it fills the memory.
"""
MAX_SEARCH_BYTES = 2**20
MAX_SEARCH_VALUES = 20_000
"""The most values in a search file, with every YAML alias written out."""
MAX_NESTING = 100
MAX_CONTEXT_CHARACTERS = 1_000_000
MAX_VECTOR_LINE_CHARACTERS = 1_000_000

TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown")

GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGIC = b"PK\x03\x04"
CHUNK_BYTES = 2**20

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
CODE_PAGES = {f"cp{page}": page for page in (*range(1250, 1259), 874, 932, 949)} | {"gb18030": 936, "big5hkscs": 950}
CERTAIN = ("utf-8", "utf-8-sig", "utf-16", "utf-32")
"""The encodings that are told by a byte-order mark, or by sequences that other text does not hold by chance."""
OR_OPTION = ", or name its --encoding"
_GUESSED = "not Unicode, so read as Windows code page {}. If that is wrong, save it as UTF-8"
GUESSED = _GUESSED + OR_OPTION


def check_size(size: int, place: object, limit: int | None = None) -> None:
    """Raises InputError if a file's size in bytes is above `limit`, which by default is that of a data file."""
    limit = limit or MAX_FILE_BYTES
    if size > limit:
        raise InputError(
            f"{place}: larger than the limit of {limit / 2**20:,.0f} MiB, which also holds when unpacked. "
            "Check that this is the right file, or use a part of it."
        )


def check_context_length(context: str, place: str) -> None:
    """Raises InputError if a context has more characters than the limit."""
    if len(context) > MAX_CONTEXT_CHARACTERS:
        raise InputError(
            f"{place}: the context has {len(context):,} characters, and the limit is {MAX_CONTEXT_CHARACTERS:,}. "
            "Divide it into shorter ones."
        )


def too_deep(place: object) -> InputError:
    """Returns the error to raise for JSON or YAML that is nested too deeply."""
    return InputError(
        f"{place}: nested deeper than the limit of {MAX_NESTING} levels. Check that this is the right file."
    )


def user_path(text: str) -> Path:
    """Makes a path that the user typed absolute, with `~` expanded and links followed."""
    return Path(os.path.expanduser(text)).resolve()  # noqa: PTH111 (Path's own raises on an unknown user)


def folded(name: str | Path) -> str:
    """Returns a file's name in the form by which a disk that ignores case compares it, as on macOS and Windows."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    """Returns a file's content, unpacked if it is gzipped. Raises InputError if it is unreadable or too large."""
    try:
        check_size(path.stat().st_size, path, limit)
        with path.open("rb") as file:
            content = file.read(-1 if path.is_file() else (limit or MAX_FILE_BYTES) + 1)  # A pipe has no size.
        check_size(len(content), path, limit)
        if not content.startswith(GZIP_MAGIC):
            return content
        # The content is measured before it is kept, so that a file beyond the limit takes no memory.
        with gzip.open(io.BytesIO(content)) as unpacked:
            while unpacked.read(CHUNK_BYTES):
                check_size(unpacked.tell(), path, limit)
            unpacked.seek(0)
            return unpacked.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: broken gzip file ({error}). Download or pack it again.") from error
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: OSError) -> InputError:
    """Returns the error to raise for a file that the system would not let us read."""
    return InputError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.")


def decode(
    content: bytes, place: object, encoding: str | None = None, other_fix: str = OR_OPTION
) -> tuple[str, int | None]:
    """Returns the text, with every line end as a newline, and its Windows code page if that had to be guessed."""
    name = _detect(content)
    # One --encoding serves all of a command's files, and some of them may be UTF-8, as our own predictions are.
    if encoding and name not in CERTAIN:
        name = encoding
    if name is None:
        raise InputError(f"{place}: not text in a known encoding. Save it as UTF-8{other_fix}.")
    try:
        text = content.decode(name)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(name, "replace").count("\n") + 1
        raise InputError(
            f"{place}, line {line}: not {name.removesuffix('-sig').upper()} text. "
            f"Correct it there, or save the file as UTF-8{other_fix}."
        ) from error
    code_page = None if encoding or content.isascii() else CODE_PAGES.get(codecs.lookup(name).name)
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff"), code_page


def read_text(path: Path, encoding: str | None = None) -> str:
    """Returns a file's text, and warns the user if its code page had to be guessed."""
    text, code_page = decode(read_bytes(path), printable(str(path)), encoding)
    warn_of_code_page(code_page, path)
    return text


def unicode_form(opening: bytes) -> str:
    """Tells a large file's form of Unicode from its opening bytes. No code page is guessed from so little."""
    name = _detect(opening)
    return name if name and name.startswith("utf") else "utf-8"


def warn_of_code_page(code_page: int | None, place: object, other_fix: str = OR_OPTION) -> None:
    """Warns the user that a file's code page was guessed, unless `code_page` is None."""
    if code_page:
        warning = _GUESSED.format(code_page) + other_fix
        logging.getLogger("spantune").warning("%s: %s.", printable(str(place)), warning)


def check_encoding(name: str) -> str:
    """Returns the standard name of an encoding that the user gave, or raises InputError if there is none."""
    try:
        "a".encode(name)
    except (LookupError, ValueError, TypeError):
        raise InputError(f"--encoding {quoted(name)}: unknown. Name one such as utf-8, cp1252 or shift_jis.") from None
    return codecs.lookup(name).name


def _detect(content: bytes) -> str | None:
    import chardet

    # All of it is examined, as the first letter beyond ASCII may come late.
    known = [*UNICODE, *CODE_PAGES]
    return chardet.detect(content, max_bytes=len(content) + 1, include_encodings=known, compat_names=False)["encoding"]
