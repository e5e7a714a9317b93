"""A user's bytes as text."""

import codecs
import logging
from pathlib import Path

from trainables.core.errors import InputError, printable, quoted
from trainables.core.files import read_bytes

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
CODE_PAGES = {f"cp{page}": page for page in (*range(1250, 1259), 874, 932, 949)} | {"gb18030": 936, "big5hkscs": 950}
GUESSED = "not Unicode, so read as Windows code page {}. If that is wrong, save it as UTF-8, or name its --encoding"


def decode(content: bytes, place: object, encoding: str | None = None) -> tuple[str, int | None]:
    """The text with every line end as a newline, and its code page if that had to be guessed."""
    name = encoding or _detect(content)
    if name is None:
        raise InputError(f"{place}: not text in a known encoding. Save it as UTF-8, or name its --encoding.")
    try:
        text = content.decode(name)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(name, "replace").count("\n") + 1
        raise InputError(
            f"{place}, line {line}: not {name.removesuffix('-sig').upper()} text. "
            "Correct it there, save the file as UTF-8, or name its --encoding."
        ) from error
    code_page = None if encoding else CODE_PAGES.get(codecs.lookup(name).name)
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff"), code_page


def read_text(path: Path, encoding: str | None = None, limit: int | None = None) -> str:
    """A file's text. The user is warned of a code page that had to be guessed."""
    text, code_page = decode(read_bytes(path, limit), printable(str(path)), encoding)
    warn_of_code_page(code_page, path)
    return text


def warn_of_code_page(code_page: int | None, place: object) -> None:
    if code_page:
        logging.getLogger("spantune").warning("warning: %s: %s.", printable(str(place)), GUESSED.format(code_page))


def check_encoding(name: str) -> str:
    """The standard name of an encoding that the user gave."""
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
