"""Defines the settings of the training loop."""

import math
from typing import Literal, Self

from pydantic import Field

from trainables.core.settings import Settings, StageConfig

TRAINING_COST = 3.0
"""What training on a token costs, in tokens that are only scored: the backward pass costs two forward ones."""

PlainOptimizerName = Literal["adamw", "adam", "adadelta"]
OptimizerName = Literal["muon", PlainOptimizerName]
"""The optimizers that a setting can name. Muon works only on the blocks of Spantune's own encoder."""


class OptimizerConfig(Settings):
    """The settings that a `Trainer` needs: the length of the run, its batches, its optimizer and its schedule."""

    used_when = {
        "learning_rate": {"optimizer": ["muon", "adamw", "adam"]},
        "adadelta_rate": {"optimizer": ["adadelta"]},
        "hold": {"schedule": ["linear"]},
    }

    examples: int = Field(20_000, ge=1)
    """The length of a trial's training, in windows, pretraining blocks or cloze questions, if the stage trains."""
    batch_size: int = Field(32, ge=1)
    """The number of examples in one optimizer step."""
    tokens_at_once: int | None = Field(None, ge=1)
    """A batch of more tokens than this is taken in parts, which bounds its memory. The gradients stay the same."""
    optimizer: OptimizerName = "muon"
    """The optimizer: `adamw` (betas 0.9 and 0.98), `adam` (0.9 and 0.999), `adadelta` or `muon`.

    `muon` is only for Spantune's own encoder. It updates the matrices, and leaves the other weights to `adamw`.
    """
    learning_rate: float = Field(4e-3, gt=0)
    """The peak learning rate."""
    adadelta_rate: float = Field(0.5, gt=0)
    """Adadelta's own peak learning rate, so that one search can try both kinds of optimizer."""
    schedule: Literal["linear", "inverse_root", "constant"] = "linear"
    """The course of the learning rate after the warmup.

    `linear` stays flat until `hold` and then falls to zero, `inverse_root` falls with the root of the step, and
    `constant` stays at the peak.
    """
    warmup: float = Field(0.04, ge=0, lt=1)
    """The share of the run over which the learning rate rises linearly to its peak."""
    hold: float = Field(0.3, ge=0, lt=1)
    """The share of the run after which the learning rate begins to fall."""
    weight_decay: float = Field(0.1, ge=0)
    """The weight decay of matrices and embeddings. Biases and norms are not decayed."""
    gradient_clip: float = Field(1.0, gt=0)
    """The norm to which larger gradients are scaled down."""
    average_decay: float = Field(0.0, ge=0, lt=1)
    """The decay of a moving average of the weights, which is scored and saved in their place. 0 keeps no average.

    Early steps use the lower decay (1 + step) / (10 + step).
    """
    fast_path: Literal["auto", "compiled", "graphs", "plain"] = "auto"
    """How a step runs: `plain`, as CUDA `graphs`, or `compiled`, which also works on a CPU and uses graphs on a GPU.

    `auto` takes `graphs` from 50 steps on and `compiled` from 2,000 on a GPU, and `plain` on a CPU. If a fast path
    fails, the trial says so and goes on more slowly. Each new shape of model is compiled again, and dropout rates other
    than 0 and 0.1 leave attention uncompiled.
    """

    @property
    def steps(self) -> int:
        """The number of optimizer steps in the run."""
        return math.ceil(self.examples / self.batch_size)

    @property
    def peak_rate(self) -> float:
        """The peak learning rate of the chosen optimizer. Adadelta's is hundreds of times Adam's."""
        return self.adadelta_rate if self.optimizer == "adadelta" else self.learning_rate


class TrainingConfig(OptimizerConfig, StageConfig):
    """The settings of every stage that trains on the loop, which add evaluation to those of the optimizer.

    A GPU computes in bf16. One that lacks bf16, such as the T4, uses fp16 with loss scaling, and a trial that still
    overflows goes on in fp32. A CPU computes in fp32, unless `cpu_bf16` is true and it has AVX-512 BF16, AMX or Arm's
    BF16. The weights and the optimizer's state always stay in fp32. A model that was scored in bf16 on a CPU also
    answers in bf16. On a CPU without those instructions, a near tie between two answers can fall the other way.
    """

    unsearchable = StageConfig.unsearchable | {"max_epochs", "rung_questions"}

    max_epochs: float = Field(20.0, gt=0)
    """Caps `examples` at this many times the training questions, which shortens runs on small data."""
    rung_questions: int = Field(2000, ge=1)
    """The number of dev questions that are scored at a rung, where trials are compared for pruning."""
    evaluate_every: int | None = Field(None, ge=1)
    """The number of examples between further evaluations and checkpoints. Null evaluates only at rungs and the end."""
    keep_best: bool = True
    """Whether a trial ends on the best weights that it evaluated, and not on the last."""

    def fitted_to(self, train_questions: int) -> Self:
        """Returns the config with `examples` capped at `max_epochs` passes over this many questions."""
        return self.model_copy(update={"examples": self._capped(self.examples, train_questions)})

    def shortened(self, steps: int, batch_size: int) -> Self:
        """Returns a config that does the same kind of work for only a few steps, so that it can be timed."""
        changes = {"examples": steps * batch_size, "batch_size": batch_size, "evaluate_every": None, "keep_best": False}
        return self.model_copy(update=changes | {"rung_questions": steps * batch_size})

    def _capped(self, examples: int, train_questions: int) -> int:
        return max(1, min(examples, round(self.max_epochs * train_questions)))
