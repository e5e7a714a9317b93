"""The errors that users see without a traceback, and how the errors of libraries are told apart."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Bad input. The message names the place and the fix."""


class NewerFormat(InputError):
    """Stored by a later release."""


class Damaged(InputError):
    """A stored file is not as it was written. The message names it."""


class Diverged(Exception):
    """A loss or a score stopped being finite."""


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown X": the nearest name, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(wrong.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


LONGEST_QUOTE = 60


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE]}..."


@contextmanager
def printable_errors() -> Iterator[None]:
    """Also a decorator. It covers the names of files and keys, wherever a message takes them in."""
    try:
        yield
    except InputError as error:
        error.args = (printable(str(error)),)
        raise


OUT_OF_MEMORY = ("out of memory", "can't allocate memory")  # torch raises a plain RuntimeError on a CPU
DISK_FULL = ("No space left on device", "Disk quota exceeded", "database or disk is full")
DISK_GONE = ("Stale file handle", "Input/output error", "Transport endpoint is not connected")
DISK_FULL_CODES = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in OUT_OF_MEMORY)


def is_disk_full(error: BaseException) -> bool:
    return any(
        getattr(each, "sqlite_errorname", None) in DISK_FULL_CODES or any(phrase in str(each) for phrase in DISK_FULL)
        for each in with_causes(error)
    )


def is_disk_gone(error: BaseException) -> bool:
    return any(phrase in str(each) for each in with_causes(error) for phrase in DISK_GONE)


def with_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
