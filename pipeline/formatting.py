"""Puts numbers and settings into words, hides passwords, and makes users' text safe to show."""

import re
from collections.abc import Mapping

from trainables.core.wording import counted as counted
from trainables.datasets.examples import describe_notes


def ordinal(number: int) -> str:
    """Writes a place, as in "1st" or "12th"."""
    ending = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{ending}"


def describe_counts(counts: Mapping[str, int]) -> str:
    """Says how many questions a split has, and what reading repaired or left out."""
    text = f"{counted(counts['questions'], 'question')}, {counts['unanswerable']:,} unanswerable"
    if counts["repaired"]:
        text += f", {counted(counts['repaired'], 'offset')} repaired"
    if counts["left_out"]:
        text += f", {counts['left_out']:,} with no answer found in the context (never trained on)"
    return "\n    ".join([text, *describe_notes(counts)])


def duration(seconds: float) -> str:
    """Writes a time as M:SS, or as H:MM:SS from an hour on."""
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def setting(value: object) -> str:
    """Writes a setting's value, with three significant digits for a float."""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def settings(params: Mapping[str, object]) -> str:
    """Writes settings as a list of KEY=VALUE."""
    return ", ".join(f"{key}={setting(value)}" for key, value in params.items())


# Control characters, line separators, marks that turn the direction of what follows, and lone surrogates.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Some spreadsheets take the full-width signs as well.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def visible(text: str, keep: str = "") -> str:
    """Replaces the characters that a terminal would act on with Python's escapes, except for those in `keep`."""
    return _ACTIVE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def markdown_code(text: str) -> str:
    """Wraps text in a code span, in which Markdown reads no link, image or HTML."""
    shown = visible(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    padding = " " * ("`" in shown)
    return f"{fence}{padding}{shown}{padding}{fence}"


def csv_cell(value: object) -> object:
    """Makes a value safe for a CSV file. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if not isinstance(value, str):
        return value
    return ("'" if _FORMULA.match(value) else "") + visible(value)


IN_ADDRESS = re.compile(r"(?<=://)([^/:\s<>\"]*):[^\s<>\"]*@")
SECRET_KEY = re.compile(r"\w{0,20}(?:password|passwd|pwd|token|odbc_connect)", re.IGNORECASE)
IN_QUERY = re.compile(rf"([?&;]{SECRET_KEY.pattern}=)[^&\s<>\"]+", re.IGNORECASE)


def without_passwords(text: str) -> str:
    """Replaces the passwords and tokens in any addresses in the text with ***."""
    return IN_QUERY.sub(r"\1***", IN_ADDRESS.sub(r"\1:***@", text))
