"""The pieces that a page is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, TypeVar

Item = TypeVar("Item")


class Content(Protocol):
    macro: ClassVar[str]
    """The one in `contents.html.jinja` that shows it."""


@dataclass(frozen=True)
class Panel:
    title: str
    content: Content | None
    note: str = ""
    """How to read the content, or else why there is none."""
    is_wide: bool = False


class Row(NamedTuple):
    cells: Sequence[str]
    style: str = ""
    is_folded: bool = False


@dataclass(frozen=True)
class Table:
    macro: ClassVar[str] = "table"

    headers: Sequence[str]
    rows: Sequence[Row]
    word_columns: Sequence[int] = (0,)
    """The others hold numbers."""


def evenly_chosen(items: Sequence[Item], most: int) -> list[Item]:
    """With the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[step * (len(items) - 1) // (most - 1)] for step in range(most)]


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
