"""Chooses how a step is run, and falls back to the plain way where a faster one fails."""

from collections.abc import Mapping
from contextlib import nullcontext

import numpy as np
from torch import Tensor, nn

from trainables.training.compiling import compiling, repeated_blocks
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device
from trainables.training.graphs import NotCapturable, Step, StepGraphs

STEPS_WORTH_GRAPHS = 50
STEPS_WORTH_COMPILING = 2000


class FastPath:
    def __init__(self, model: nn.Module, config: OptimizerConfig, device: Device) -> None:
        self._model, self._device = model, device
        choice: str = config.fast_path
        if choice == "auto":
            worth = "compiled" if config.steps >= STEPS_WORTH_COMPILING else "graphs"
            choice = worth if device.is_gpu and config.steps >= STEPS_WORTH_GRAPHS else "plain"
        self.blocks = repeated_blocks(model) if choice == "compiled" else []
        self.graphs = StepGraphs(device) if device.is_gpu and choice != "plain" else None
        self.note = ""
        """Why it is slower than it could be."""
        if device.is_gpu and config.fast_path == "auto" and choice != "compiled" and repeated_blocks(model):
            self.note = f"Runs of under {STEPS_WORTH_COMPILING:,} steps are not compiled."

    def drop_graphs(self, reason: str) -> None:
        self.graphs, self.note = None, f"{reason}, so it runs without CUDA graphs."

    def capture_anew(self) -> None:
        """For when the step has changed, which a graph would not notice."""
        if self.graphs is not None:
            self.graphs = StepGraphs(self._device)

    def run(self, step: Step, forward: Step, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        def compiled(function: Step) -> Step:
            def call(batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
                with compiling(self.blocks) if self.blocks else nullcontext():
                    return function(batch)

            return call

        try:
            if self.graphs is None:
                return compiled(step)(self._device.put(arrays))
            return self.graphs.run(compiled(step), compiled(forward), arrays)
        except NotCapturable:
            self.drop_graphs("This model waits for the GPU within a step")
        except Exception as error:
            if not (self.blocks and _comes_from_compiler(error)):
                raise
            cause = str(error).strip().partition("\n")[0][:200]
            self.blocks, self.note = [], f"Compiling failed, so the model runs uncompiled ({cause})."
        self._model.zero_grad()
        return self.run(step, forward, arrays)


def _comes_from_compiler(error: Exception) -> bool:
    return type(error).__module__.startswith(("torch._dynamo", "torch._inductor", "triton"))
