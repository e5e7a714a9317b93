"""Tells the user what was made again, be it in the driver or on a worker, whose log nobody sees."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_COLLECTED: ContextVar[list[str] | None] = ContextVar("repairs", default=None)


def note_repair(note: str) -> None:
    if (collected := _COLLECTED.get()) is None:
        logging.getLogger("spantune").info("%s", note)
    else:
        collected.append(note)


@contextmanager
def collecting_repairs(notes: list[str]) -> Iterator[None]:
    """Meanwhile the notes go to this list, and not to the log."""
    token = _COLLECTED.set(notes)
    try:
        yield
    finally:
        _COLLECTED.reset(token)
