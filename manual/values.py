"""Writes the names and values of settings in Markdown, as a search file has them."""

import json
import re
from collections.abc import Iterable


def written(value: object) -> str:
    """Returns a value as it is written in YAML, as in `null`, `true` or `3e-5`."""
    if isinstance(value, float):
        return re.sub(r"(?<=e-)0", "", f"{value:g}")
    return value if isinstance(value, str) else json.dumps(value)


def listed(values: Iterable[object], conjunction: str = "and") -> str:
    """Returns the values as code in a phrase, as in "`a`, `b` and `c`"."""
    *others, last = (f"`{written(value)}`" for value in values)
    return f"{', '.join(others)} {conjunction} {last}" if others else last
