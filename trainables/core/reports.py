"""What a running trial tells whoever drives it, and how trials are ranked by it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

RankBy = Literal["f1", "f1_area"]

PRUNE_BY = "f1_area"
TRADEOFF = "tradeoff"
"""The metric that ranks models of different speeds: F1, with a bonus for being faster than the teacher."""
ABSTAIN_MARGIN = 1.0
METRIC_NAME = re.compile(r"\w[\w/.@ -]{0,249}")
THRESHOLD_METRICS = frozenset({"f1", "em", "avna", "f1_unfitted", "has_answer_f1", "a", "na", "f1_a", "em_a"})
"""The metrics that depend on when a model abstains. Early on they reward giving up, so no rung goes by them."""
BUILT_IN_METRICS = THRESHOLD_METRICS | {"f1_area", "forced_f1", "train_loss", "dev_loss", "dev_mlm_loss", "probe_loss"}
BUILT_IN_METRICS |= {"megabytes", "latency_ms"}
"""The metrics by which a built-in stage's trials can be ranked."""


@dataclass(frozen=True)
class Throughput:
    """How many tokens a model scored in a second, and on how many CPU threads. On a GPU, `threads` is None."""

    tokens_per_second: float
    threads: int | None


@dataclass(frozen=True)
class Report:
    """A trial's state after some number of training examples."""

    # The kinds after "complete" are made from a stage's exceptions. A "halted" trial is not at fault: the search stops,
    # and the trial goes on with it later. One that is "too_slow" for the latency budget is pruned without being scored.
    kind: Literal["progress", "rung", "complete", "diverged", "out_of_memory", "failed", "halted", "too_slow"]
    """One of "progress", "rung" and, for the last report, "complete"."""
    examples: int
    """How many examples the trial has trained on."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The scores on dev, which may include metrics of your own for `--metric` to rank by.

    A rung needs `f1_area`. A complete trial also needs `f1`, `abstain_f1` and the metric that ranks it. A value that is
    not finite ends the trial as diverged.
    """
    seconds: float = 0.0
    """The time since the trial's previous report."""
    error: str = ""
    note: str = ""
    """A remark for the user. It is shown once, however many reports carry it."""
    device: str = ""
    """The device that computed the report, as in "NVIDIA H100, bf16" or "CPU, fp32"."""
    throughput: Throughput | None = None
    """From a stage that measures it, how quickly the model scores. A later phase sizes its trials by that."""

    def computed_on(self, device: str) -> "Report":
        """Returns the report with this device named, unless the stage has named one itself."""
        return self if self.device else replace(self, device=device)

    @property
    def is_last(self) -> bool:
        """Whether the trial ends with this report."""
        return self.kind not in ("progress", "rung")


def is_collapsed(metrics: Mapping[str, float]) -> bool:
    """Tells whether F1 is within a point of always abstaining, where it says nothing about the model."""
    return metrics["f1"] < metrics["abstain_f1"] + ABSTAIN_MARGIN


def ranking_score(metrics: Mapping[str, float], rank_by: RankBy) -> float:
    """Returns the score by which a trial is ranked: its F1, or its `f1_area` if the model has collapsed.

    The area is a mean of F1 values, so a collapsed model ranks below any that is learning. Only at a threshold that was
    given, not fitted, can the area exceed F1, and it then says nothing of this trial.
    """
    if rank_by == "f1_area":
        return metrics["f1_area"]
    if not is_collapsed(metrics):
        return metrics["f1"]
    if metrics["f1_area"] > metrics["f1"] + 1e-6:
        return 0.0 if abs(metrics["f1"] - metrics["abstain_f1"]) < 1e-6 else metrics["f1"]
    return metrics["f1_area"]
