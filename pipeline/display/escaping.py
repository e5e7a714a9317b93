"""Keeps users' text from acting on a terminal, a page or a spreadsheet."""

import re

# Control characters, line separators, marks that turn the direction of what follows, and lone surrogates.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Some spreadsheets take the full-width signs as well.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def visible(text: str, keep: str = "") -> str:
    """Spells out the characters that would act instead of show, as Python does, but for those in `keep`."""
    return _ACTIVE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def csv_cell(value: object) -> object:
    """Text that a spreadsheet would run gets a leading apostrophe. Numbers stay numbers, negative ones too."""
    if not isinstance(value, str):
        return value
    return ("'" if _FORMULA.match(value) else "") + visible(value)
