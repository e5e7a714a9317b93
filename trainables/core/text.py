"""A user's bytes as text."""

import codecs
import logging
from pathlib import Path

from trainables.core.errors import InputError, printable, quoted
from trainables.core.files import read_bytes

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
CODE_PAGES = {f"cp{page}": page for page in (*range(1250, 1259), 874, 932, 949)} | {"gb18030": 936, "big5hkscs": 950}
CERTAIN = ("utf-8", "utf-8-sig", "utf-16", "utf-32")
"""The encodings that are told by a byte-order mark, or by sequences that other text does not hold by chance."""
OR_OPTION = ", or name its --encoding"
_GUESSED = "not Unicode, so read as Windows code page {}. If that is wrong, save it as UTF-8"
GUESSED = _GUESSED + OR_OPTION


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
    code_page = None if encoding else CODE_PAGES.get(codecs.lookup(name).name)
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
