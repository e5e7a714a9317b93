"""Bytes as text: Unicode if it is that, and else one of Windows' code pages."""

import json
import re
from itertools import islice

from trainables.core.errors import InputError

WESTERN = 1252
CODE_PAGES = {f"cp{page}": page for page in (*range(1250, 1257), 874, 932, 949, 950)} | {"gbk": 936}
PASSAGES_SAMPLED = 2000
# Whole words only: in a code page of two bytes a character, the second may look like a letter.
_BEYOND_ASCII = re.compile(rb"(?<![^\x00-\x3f])[\x40-\x7f]*+[\x80-\xff][\x40-\xff]*+(?: [\x40-\xff]++){0,3}")
# Misread as Western, another script gives runs of accents, and another Latin alphabet gives signs inside words.
_NOT_WESTERN = re.compile(r"[\xa1-\xff]{4}|[a-z][\xa1-\xac\xaf\xb1\xb3\xb6\xb8-\xba\xbc-\xbfþýìž][a-z]|õ(?!e)")
LETTERS_PER_ODDITY = 50


def decode(content: bytes, place: object) -> tuple[str, int | None]:
    """The text with every line end as a newline, and its code page if that had to be guessed."""
    encoding, code_page = json.detect_encoding(content), None
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        guessed = _guess_code_page(content) if encoding == "utf-8" else None
        if guessed is None:
            line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
            raise InputError(
                f"{place}, line {line}: not {encoding.removesuffix('-sig').upper()} text, nor all in one Windows "
                "encoding. Correct it there, or save the file as UTF-8."
            ) from error
        text, code_page = content.decode(guessed), CODE_PAGES[guessed]
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff"), code_page


def _guess_code_page(content: bytes) -> str | None:
    from charset_normalizer import from_bytes

    # The detector looks at a few places only, which in most files would be plain ASCII.
    sample = b" ".join(found[0] for found in islice(_BEYOND_ASCII.finditer(content), PASSAGES_SAMPLED))
    as_utf8 = sample.decode(errors="replace")
    if b"\0" in content or 2 * as_utf8.count("\ufffd") <= sum(not each.isascii() for each in as_utf8):
        return None  # binary, or UTF-8 with damage: a code page would garble the rest of it
    possible = [name for name in CODE_PAGES if _decodes(content, name)]
    if f"cp{WESTERN}" in possible and _looks_western(sample.decode(f"cp{WESTERN}")):
        return f"cp{WESTERN}"
    best = from_bytes(sample, cp_isolation=possible).best() if possible else None
    return best.encoding if best else None


def _decodes(content: bytes, encoding: str) -> bool:
    try:
        content.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True


def _looks_western(text: str) -> bool:
    """The detector cannot tell the Latin code pages apart by a few accents, and this one is the commonest by far."""
    return LETTERS_PER_ODDITY * len(_NOT_WESTERN.findall(text)) <= sum(not each.isascii() for each in text)
