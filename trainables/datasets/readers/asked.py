"""A question as its file gives it, before its answer is placed."""

from dataclasses import dataclass

from trainables.datasets.examples import Context
from trainables.datasets.readers.faults import Fault

Answer = tuple[str, int | None]
"""The text and its stated offset."""


@dataclass(slots=True)
class Asked:
    place: str
    context: Context
    document: str
    id: str
    text: str
    accepted: list[str]
    sought: list[Answer]
    is_answerable: bool
    """Whether the file says so outright."""
    fault: Fault | None
    """Why it is skipped."""
