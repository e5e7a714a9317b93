"""What a running trial tells whoever drives it, and how trials are ranked by it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

RankBy = Literal["f1", "f1_area"]

PRUNE_BY = "f1_area"
ABSTAIN_MARGIN = 1.0
METRIC_NAME = re.compile(r"\w[\w/.@ -]{0,249}")
THRESHOLD_METRICS = frozenset({"f1", "em", "avna", "f1_unfitted", "has_answer_f1", "a", "na", "f1_a", "em_a"})
"""These depend on when a model abstains. Early in training they reward giving up, so no rung goes by them."""
BUILT_IN_METRICS = THRESHOLD_METRICS | {"f1_area", "forced_f1", "train_loss", "dev_loss", "dev_mlm_loss", "probe_loss"}
BUILT_IN_METRICS |= {"megabytes", "latency_ms"}
"""What a built-in stage's trials can be ranked by."""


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
    device: str = ""
    """What computed it, as in "NVIDIA H100, bf16" or "CPU, fp32"."""

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Report":
        return cls(
            kind=stored["kind"],
            examples=stored["examples"],
            metrics=stored["metrics"],
            seconds=stored["seconds"],
            error=stored["error"],
            note=stored["note"],
            device=stored.get("device", ""),
        )

    def computed_on(self, device: str) -> "Report":
        """For a stage that does not say so itself."""
        return self if self.device else replace(self, device=device)

    @property
    def is_last(self) -> bool:
        return self.kind not in ("progress", "rung")


def is_collapsed(metrics: Mapping[str, float]) -> bool:
    """Whether F1 is within a point of always abstaining, where it says nothing about the model."""
    return metrics["f1"] < metrics["abstain_f1"] + ABSTAIN_MARGIN


def ranking_score(metrics: Mapping[str, float], rank_by: RankBy) -> float:
    """F1, or for a collapsed model its area, which is a mean of F1 values and so below that of any that is learning.

    Only at a threshold that was given, not fitted, can the area exceed F1. It then says nothing of this trial.
    """
    if rank_by == "f1_area":
        return metrics["f1_area"]
    if not is_collapsed(metrics):
        return metrics["f1"]
    if metrics["f1_area"] > metrics["f1"] + 1e-6:
        return 0.0 if abs(metrics["f1"] - metrics["abstain_f1"]) < 1e-6 else metrics["f1"]
    return metrics["f1_area"]
