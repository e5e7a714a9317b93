"""Settings of the loop."""

import math
from typing import Literal, Self

from pydantic import Field

from trainables.core.settings import Settings, StageConfig

TRAINING_COST = 3.0
"""What training on a token costs, in tokens that are only scored: the backward pass costs two forward ones."""

PlainOptimizerName = Literal["adamw", "adam", "adadelta"]
OptimizerName = Literal["muon", PlainOptimizerName]
"""Muon is for our own encoder's blocks."""


class OptimizerConfig(Settings):
    used_when = {
        "learning_rate": {"optimizer": ["muon", "adamw", "adam"]},
        "adadelta_rate": {"optimizer": ["adadelta"]},
        "hold": {"schedule": ["linear"]},
    }

    examples: int = Field(20_000, ge=1)
    batch_size: int = Field(32, ge=1)
    tokens_at_once: int | None = Field(None, ge=1)
    optimizer: OptimizerName = "muon"
    learning_rate: float = Field(4e-3, gt=0)
    adadelta_rate: float = Field(0.5, gt=0)
    schedule: Literal["linear", "inverse_root", "constant"] = "linear"
    warmup: float = Field(0.04, ge=0, lt=1)
    hold: float = Field(0.3, ge=0, lt=1)
    weight_decay: float = Field(0.1, ge=0)
    gradient_clip: float = Field(1.0, gt=0)
    average_decay: float = Field(0.0, ge=0, lt=1)
    fast_path: Literal["auto", "compiled", "graphs", "plain"] = "auto"

    @property
    def steps(self) -> int:
        return math.ceil(self.examples / self.batch_size)

    @property
    def peak_rate(self) -> float:
        """Adadelta's is hundreds of times Adam's, so no one range could serve a search over both."""
        return self.adadelta_rate if self.optimizer == "adadelta" else self.learning_rate


class TrainingConfig(OptimizerConfig, StageConfig):
    """What every stage on the loop has."""

    unsearchable = StageConfig.unsearchable | {"max_epochs", "rung_questions"}

    max_epochs: float = Field(20.0, gt=0)
    rung_questions: int = Field(2000, ge=1)
    evaluate_every: int | None = Field(None, ge=1)
    keep_best: bool = True

    def fitted_to(self, train_questions: int) -> Self:
        """Shortens the run on a small data set, which `examples` would go through too many times."""
        return self.model_copy(update={"examples": self._capped(self.examples, train_questions)})

    def shortened(self, steps: int, batch_size: int) -> Self:
        """The same work in small, to be timed."""
        changes = {"examples": steps * batch_size, "batch_size": batch_size, "evaluate_every": None, "keep_best": False}
        return self.model_copy(update=changes | {"rung_questions": steps * batch_size})

    def _capped(self, examples: int, train_questions: int) -> int:
        return max(1, min(examples, round(self.max_epochs * train_questions)))
