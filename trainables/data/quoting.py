"""Users' text in messages stays text: a terminal must not obey it."""

from collections.abc import Iterator
from contextlib import contextmanager

from trainables.errors import InputError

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
