"""JSON and JSON Lines as Python values."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from trainables.core.errors import InputError, quoted
from trainables.core.limits import MAX_NESTING, too_deep

_VISIBLE = re.compile(r"[^\s\ufeff]")  # files that were joined keep their byte-order marks


class _RepeatedKey(Exception):
    pass


def json_values(text: str, file: object) -> Iterator[tuple[str, Any]]:
    """Each value with its place: the file, and the line if there are several."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, counted_to, ahead = 1, 0, _VISIBLE.search(text)
    while ahead:
        start = ahead.start()
        line += text.count("\n", counted_to, start)
        is_first = ahead.pos == 0
        place = str(file) if is_first else f"{file}, line {line}"
        value, end = _decode(decoder, text, start, file, place)
        _check_nesting(value, place)
        counted_to, ahead = start, _VISIBLE.search(text, end)
        yield f"{file}, line {line}" if ahead else place, value


def _decode(decoder: json.JSONDecoder, text: str, start: int, file: object, place: str) -> tuple[Any, int]:
    try:
        return decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 20) : error.pos + 20]
        fix = "Correct it there: JSON has no single quotes, comments, code fences or commas after the last item."
        if error.msg.startswith("Unterminated string") or not _VISIBLE.search(text, error.pos):
            fix = "The file ends too early. Download or export it again, or close what is open."
        raise InputError(
            f"{file}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}), near {near!r}. {fix}"
        ) from error
    except RecursionError as error:
        raise too_deep(place) from error
    except _RepeatedKey as error:
        raise InputError(f"{place}: {error}. Keep one.") from error
    except ValueError as error:
        raise InputError(f"{place}: not usable as JSON ({error}). Export the file again.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):  # the parser would silently keep the last
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise _RepeatedKey(f"the key {quoted(key)} is given twice in the object {quoted(mapping)}")
    return mapping


def _check_nesting(value: Any, place: str) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) is dict or type(inner) is list
        ]
        if not level:
            return
    raise too_deep(place)
