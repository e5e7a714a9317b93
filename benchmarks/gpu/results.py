"""The file of results. Every attempt at a step is added to it, and none is replaced."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from trainables.core.errors import InputError
from trainables.core.storage import publishing


class Result(BaseModel):
    step: str
    state: Literal["done", "failed", "timed out"]
    rehearsal: bool
    """Each result says so, in case it is copied out of its file."""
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
    """Of a step that was not done, as the log may stay behind on a rented machine."""


class Results(BaseModel):
    rehearsal: bool
    results: list[Result]

    @classmethod
    def open(cls, path: Path, rehearsal: bool) -> Self:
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
        with publishing(path) as draft:
            draft.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    def attempts(self, step: str) -> list[Result]:
        return [result for result in self.results if result.step == step]

    def done(self, step: str) -> Result | None:
        """The latest, if the step was taken again."""
        return next((result for result in reversed(self.attempts(step)) if result.state == "done"), None)
