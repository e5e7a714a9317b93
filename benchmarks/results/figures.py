"""The data file, which holds what each row gave when it last ran."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from benchmarks.claims import Claim, recipe_of_claims
from benchmarks.results.rows import Row
from trainables.core.errors import InputError
from trainables.core.storage import atomic_write


class Gain(BaseModel):
    """A gain in F1, with its paired 95% interval."""

    gain: float
    low: float
    high: float


class Measurement(BaseModel):
    """The figures of one row, with the command and the machine that gave them."""

    command: str
    recipe: str
    seed: int
    questions: dict[str, int]
    """The number of questions in each split."""
    hardware: str
    device: str
    torch: str
    date: str
    seconds: float
    gigabytes: float
    trials: int
    examples: int
    metrics: dict[str, float]
    gain: float | None
    """The gain in F1 over the best model that the last phase began with, or else over trial 0."""


class ClaimFigures(BaseModel):
    """The figures of all the claims, which are measured together."""

    recipe: str
    seeds: list[int]
    questions: int
    hardware: str
    torch: str
    date: str
    variants: dict[str, dict[str, list[float]]]
    """Each variant's `seconds` and scores, by seed."""
    gains: dict[str, Gain]


class Figures(BaseModel):
    """The content of the data file that lies beside the page."""

    rows: dict[str, Measurement] = {}
    claims: ClaimFigures | None = None

    @classmethod
    def open(cls, path: Path) -> Self:
        """Reads the data file, or returns no figures if there is none."""
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError as error:
            raise InputError(f"{path} is damaged, or not from this benchmark. Restore it from git.") from error

    def save(self, path: Path) -> None:
        """Replaces the data file in one step, so that a kill cannot leave half of it."""
        with atomic_write(path) as draft:
            draft.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")

    def current(self, row: Row) -> Measurement | None:
        """Returns the row's figures, unless it has none or its recipe has changed since."""
        measurement = self.rows.get(row.name)
        return measurement if measurement and measurement.recipe == row.recipe else None

    def current_claims(self, claims: Sequence[Claim]) -> ClaimFigures | None:
        """Returns the claims' figures, unless there are none or their recipe has changed since."""
        return self.claims if self.claims and self.claims.recipe == recipe_of_claims(claims) else None
