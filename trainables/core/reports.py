"""What a running trial tells whoever drives it, and how trials are ranked by it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

RankBy = Literal["f1", "f1_area"]

PRUNE_BY = "f1_area"
ABSTAIN_MARGIN = 1.0


@dataclass(frozen=True)
class Report:
    kind: Literal["progress", "rung", "complete", "diverged", "out_of_memory", "failed", "halted"]
    """A "halted" trial is not at fault: the search stops, and the trial goes on with it later."""
    examples: int
    metrics: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    """Since the report before."""
    error: str = ""
    note: str = ""
    """Shown once, however many reports carry it."""

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Report":
        return cls(
            kind=stored["kind"],
            examples=stored["examples"],
            metrics=stored["metrics"],
            seconds=stored["seconds"],
            error=stored["error"],
            note=stored["note"],
        )

    @property
    def is_last(self) -> bool:
        return self.kind not in ("progress", "rung")


def is_collapsed(metrics: Mapping[str, float]) -> bool:
    """Whether F1 is within a point of always abstaining, where it says nothing about the model."""
    return metrics["f1"] < metrics["abstain_f1"] + ABSTAIN_MARGIN


def ranking_score(metrics: Mapping[str, float], rank_by: RankBy) -> float:
    """The area is a mean of F1 values, so a collapsed model's is below the F1 of any that is learning."""
    return metrics["f1_area"] if rank_by == "f1_area" or is_collapsed(metrics) else metrics["f1"]
