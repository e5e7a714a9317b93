"""Tells the user what was made again, be it in the driver or on a worker, whose log nobody sees."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_COLLECTED: ContextVar[list[str] | None] = ContextVar("repairs", default=None)


def note_repair(note: str) -> None:
    """Tells the user that something was made again: in the log, or in a trial's reports while it runs."""
    if (collected := _COLLECTED.get()) is None:
        logging.getLogger("spantune").info("%s", note)
    else:
        collected.append(note)


@contextmanager
def collecting_repairs(notes: list[str]) -> Iterator[None]:
    """Sends the notes on repairs to this list in place of the log, because nobody sees a worker's log."""
    token = _COLLECTED.set(notes)
    try:
        yield
    finally:
        _COLLECTED.reset(token)
