"""Represents a workbook's sheets, with each cell as the text that it shows, whichever program saved it."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from trainables.core.files import check_size

CELL_BYTES = 32
"""The bytes that a cell counts against the limit on size, in addition to its text."""
DATE_FORMATS = (
    *("d mmmm yyyy", "mmmm d, yyyy", "d mmm yyyy", "mmm d, yyyy", "yyyy-mm-dd", "yyyy/m/d", "yyyy/mm/dd"),
    *("d/m/yyyy", "dd/mm/yyyy", "m/d/yyyy", "mm/dd/yyyy", 'd"."m"."yyyy', 'dd"."mm"."yyyy', "dd-mm-yyyy"),
    'yyyy"年"m"月"d"日"',
)
FORMATS_AS_TYPED = {
    "d-mmm": ("d mmmm", "mmmm d", "d mmm", "mmm d"),
    "mmm-yy": ("mmmm yyyy", "mmm yyyy"),
    "0.00%": ("0.0%",),
}
"""The formats in which people type what Excel shows in another: "May 2020" shows as May-20, and 2.5% as 2.50%."""


class FormattedCell(str):
    """The text that a cell shows for a number or a date, with the value behind it."""

    number: float | None
    number_format: str
    date: datetime.date | None

    def __new__(
        cls, text: str, number: float | None = None, number_format: str = "", date: datetime.date | None = None
    ) -> Self:
        """Makes the cell's text, and attaches its value and number format."""
        cell = super().__new__(cls, text)
        cell.number, cell.number_format, cell.date = number, number_format, date
        return cell

    def spellings(self) -> Iterator[str]:
        """Yields the value as people type it and as other regions show it. A workbook does not store its region."""
        from xlfmt import format_value

        yield str(self)
        if self.date and self.date.year >= 1900:  # Excel's calendar begins in 1900.
            formats = FORMATS_AS_TYPED.get(self.number_format.replace("\\", ""), DATE_FORMATS)
            yield from (str(format_value(self.date, each)) for each in formats)
            return
        texts = [str(self)]
        if self.number is not None and self.endswith("0%"):
            texts += [str(format_value(self.number, each)) for each in FORMATS_AS_TYPED.get(self.number_format, ())]
        for decimal, thousands in (".,", ",.", ", ", ".'"):
            yield from (text.translate({ord("."): decimal, ord(","): thousands}) for text in texts)


@dataclass
class Sheet:
    """One sheet of a workbook. Only cells that hold something are kept, so that a stray one far away costs nothing."""

    name: str
    file: object
    is_hidden: bool = False
    rows: dict[int, dict[int, str]] = field(default_factory=dict)
    """The cells by row and column, both counted from 1."""
    merged: list[tuple[int, int, int]] = field(default_factory=list)
    """The column, the first row and the last row of each merged cell."""
    size: int = 0

    def add(self, row: int, cells: dict[int, str], repeats: int = 1) -> None:
        """Stores the filled cells of a row, or of `repeats` equal rows from `row` on."""
        if filled := {column: text for column, text in cells.items() if text and not text.isspace()}:
            self.count(repeats * sum(len(text) + CELL_BYTES for text in filled.values()))
            self.rows |= dict.fromkeys(range(row, row + repeats), filled)

    def count(self, size: int) -> None:
        """Adds to the sheet's size, and checks the limit.

        A file stores a repeated text once, so its own size says little.
        """
        self.size += size
        check_size(self.size, f"{self.file}, with its repeated cells written out")
