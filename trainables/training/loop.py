"""The one training loop. It knows nothing of the model or the loss that it is given."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from torch import Tensor, nn

from trainables.errors import Diverged
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device
from trainables.training.optimizers import build_optimizers, learning_rate

Losses = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]
"""A batch's named losses, of which "loss" is minimised."""
Batches = Callable[[int], Mapping[str, np.ndarray]]
"""The batch of a step."""


class Trainer:
    def __init__(
        self, model: nn.Module, losses: Losses, batches: Batches, config: OptimizerConfig, device: Device
    ) -> None:
        self.model = model.to(device.target)
        self.optimizers = build_optimizers(self.model, config, device.bf16)
        self.device = device
        self.step = 0
        self._losses, self._batches, self._config = losses, batches, config

    def train_until(self, examples: int) -> dict[str, float]:
        """Returns the mean losses on the way. They stay on the device until then, so no step waits for it."""
        first, last = self.step, math.ceil(examples / self._config.batch_size)
        totals: dict[str, Tensor] = {}
        self.model.train()
        while self.step < last:
            for name, loss in self._take_step().items():
                totals[name] = loss.detach() + totals.get(name, 0.0)
        means = {name: total.item() / (last - first) for name, total in totals.items()}
        if not all(map(math.isfinite, means.values())):
            raise Diverged(f"the loss is {means['loss']} by step {last}")
        return means

    def _take_step(self) -> dict[str, Tensor]:
        with self.device.autocast():
            losses = self._losses(self.device.put(self._batches(self.step)))
        losses["loss"].backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), self._config.gradient_clip, foreach=True)
        rate = learning_rate(self._config, self.step)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        self.step += 1
        return losses
