"""The file of results. Every attempt at a step is added to it, and none is replaced."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from trainables.core.errors import InputError
from trainables.core.storage import atomic_write


class Result(BaseModel):
    """The outcome of one attempt at a step."""

    step: str
    state: Literal["done", "failed", "timed out"]
    rehearsal: bool
    """Whether it was a rehearsal. Each result says so, in case it is copied out of its file."""
    command: str
    hardware: str
    torch: str
    started: str
    seconds: float
    log: str
    summary: str
    """The main figures, or else why there are none."""
    figures: dict[str, Any] = {}
    output_tail: list[str] = []
    """The last lines of a step that was not done, as the log may stay behind on a rented machine."""


class Results(BaseModel):
    """The content of the `--out` file, with the oldest result first."""

    rehearsal: bool
    results: list[Result]

    @classmethod
    def open(cls, path: Path, rehearsal: bool) -> Self:
        """Reads the file, or begins a new one. A rehearsal and a GPU's results are never allowed to share a file."""
        if not path.exists() or not path.stat().st_size:
            return cls(rehearsal=rehearsal, results=[])
        try:
            stored = cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise InputError(f"{path} is damaged, or not from this benchmark. Name another --out.") from error
        if stored.rehearsal and not rehearsal:
            raise InputError(f"{path} holds a rehearsal, which measures nothing. Name another --out.")
        if rehearsal and not stored.rehearsal:
            raise InputError(f"{path} holds a GPU's results. Name another --out for a rehearsal.")
        return stored

    def save(self, path: Path) -> None:
        """Replaces the file in one step, so that a kill cannot leave half of it."""
        with atomic_write(path) as draft:
            draft.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    def attempts(self, step: str) -> list[Result]:
        """Returns all the results of one step."""
        return [result for result in self.results if result.step == step]

    def done(self, step: str) -> Result | None:
        """Returns the step's latest successful result, if it has one."""
        return next((result for result in reversed(self.attempts(step)) if result.state == "done"), None)
