"""Defines the options that say how a user's files are read and divided: --column, --encoding and --shares."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from trainables.core.errors import InputError, quoted, suggest
from trainables.core.files import check_encoding

COLUMN_FIELDS = ("context", "question", "answer", "answer_start", "id", "title", "document", "is_impossible")


@dataclass(frozen=True)
class ReadOptions:
    """The user's choices for reading and dividing data files, where the defaults do not fit."""

    columns: tuple[tuple[str, str], ...] = ()
    """Pairs of a field and its name in the files. An empty name says that the files lack the field."""
    encoding: str | None = None
    """The text encoding of the files. None detects it."""
    shares: tuple[float, ...] | None = None
    """The shares of the questions for train, dev and test, which add up to 1."""

    @classmethod
    def parse(
        cls,
        columns: Mapping[str, str] | Iterable[str] | None = None,
        encoding: str | None = None,
        shares: str | Sequence[float] | None = None,
    ) -> Self:
        """Checks and converts the options as a user gives them, on the command line or in Python."""
        if isinstance(columns, Mapping):
            columns = [f"{field}={name}" for field, name in columns.items()]
        return cls(
            _parse_columns([columns] if isinstance(columns, str) else columns or ()),
            None if encoding is None else check_encoding(encoding),
            None if shares is None else _parse_shares(shares),
        )

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any] | None) -> Self:
        """Restores the options from what `to_stored` returned."""
        stored = stored or {}
        columns = tuple((field, name) for field, name in stored.get("columns", ()))
        return cls(columns, stored.get("encoding"), tuple(stored["shares"]) if stored.get("shares") else None)

    def to_stored(self) -> dict[str, Any]:
        """Returns the options that were given, for JSON. The result is empty for the defaults."""
        return {key: value for key, value in asdict(self).items() if value}

    def arguments(self) -> list[str]:
        """Returns the command-line arguments that give the same options."""
        arguments = [f"--column={field}={name}" for field, name in self.columns]
        if self.encoding:
            arguments.append(f"--encoding={self.encoding}")
        if self.shares:
            arguments.append(f"--shares={','.join(map(str, self.shares))}")
        return arguments


DEFAULT_READING = ReadOptions()


def _parse_columns(given: Iterable[str]) -> tuple[tuple[str, str], ...]:
    columns: dict[str, str] = {}
    for each in given:
        field, equals, name = (part.strip() for part in str(each).partition("="))
        field = "answer" if field.lower() == "answers" else field.lower()
        if not equals:
            raise InputError(f"--column {quoted(each)}: write FIELD=NAME, as in --column context=review.")
        if field not in COLUMN_FIELDS:
            raise InputError(f"--column {quoted(each)}: {quoted(field)} is no field. {suggest(field, COLUMN_FIELDS)}")
        if field in columns or (name and name in columns.values()):
            raise InputError(f"--column {quoted(each)}: that field or that name is given twice. Keep one.")
        columns[field] = name
    return tuple(sorted(columns.items()))


def _parse_shares(given: str | Sequence[float]) -> tuple[float, ...]:
    parts = given.replace("%", " ").replace("/", " ").replace(",", " ").split() if isinstance(given, str) else given
    try:
        shares = [float(part) for part in parts]
    except (TypeError, ValueError):
        shares = []
    whole = next((whole for whole in (1, 100) if math.isclose(sum(shares), whole, rel_tol=1e-5)), None)
    if whole is None or len(shares) not in (2, 3) or min(shares) < 0 or not all(shares[:2]):
        raise InputError(
            f"--shares {quoted(given)}: give the shares of train, dev and test, which add up to 100, as in 70,15,15. "
            "Only test may be 0."
        )
    return tuple(round(share / whole, 6) for share in [*shares, 0][:3])
