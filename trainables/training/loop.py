"""The one training loop. It knows nothing of the model or the loss that it is given."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from trainables.core.errors import Diverged, is_out_of_memory
from trainables.training.averaging import WeightAverage, average_decay
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device, release_freed_memory
from trainables.training.fast_path import FastPath
from trainables.training.optimizers import build_optimizers, learning_rate

Losses = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]
"""A batch's named losses, of which "loss" is minimised."""
Batches = Callable[[int], Mapping[str, np.ndarray]]
"""The batch of a step."""
Weigh = Callable[[Mapping[str, Tensor]], Tensor | int]
"""What a batch's mean loss is divided by."""


def count_rows(batch: Mapping[str, Tensor]) -> int:
    return len(next(iter(batch.values())))


class Trainer:
    def __init__(
        self,
        model: nn.Module,
        losses: Losses,
        batches: Batches,
        config: OptimizerConfig,
        device: Device,
        weigh: Weigh = count_rows,
    ) -> None:
        self.model = model.to(device.target).train()
        self.optimizers = build_optimizers(self.model, config, device)
        self.average = WeightAverage(self.model) if config.average_decay else None
        self.fast_path = FastPath(self.model, config, device)
        self.device = device
        self.step = 0
        self.micro_batches = 1
        self._losses, self._batches, self._config, self._weigh = losses, batches, config, weigh
        self._is_updating = False
        # What changes from step to step lives in tensors, where a CUDA graph can see it.
        shares = {group.get("rate_share", 1.0) for optimizer in self.optimizers for group in optimizer.param_groups}
        self._rates = {share: torch.zeros((), device=device.target) for share in shares}
        self._decay = torch.zeros((), device=device.target)

    @property
    def note(self) -> str:
        if self.micro_batches == 1:
            return self.fast_path.note
        return (
            f"Memory is short, so a trial takes each batch in {self.micro_batches} parts. Its gradients stay the same."
        )

    def train_until(self, examples: int, rate_limit: Callable[[], float] = lambda: 1.0) -> dict[str, float]:
        """Returns the mean losses on the way. They stay on the device until then, so no step waits for it.

        `rate_limit` caps each step's share of the peak rate, and ends the training at 0.
        """
        first, last = self.step, math.ceil(examples / self._config.batch_size)
        totals: dict[str, Tensor] = {}
        while self.step < last and (limit := rate_limit()):
            for name, loss in self.take_step(limit).items():
                totals[name] = loss + totals.get(name, 0.0)
        release_freed_memory()
        means = {name: total.item() / (self.step - first) for name, total in totals.items()}
        if not all(map(math.isfinite, means.values())):
            raise Diverged(f"the loss is {means['loss']} by step {self.step}")
        return means

    def averaged(self) -> AbstractContextManager[None]:
        """Within this, the model has the weights that count: their average, if one is kept."""
        return self.average.in_place_of_weights() if self.average else nullcontext()

    def end(self) -> None:
        """Frees what only training needs, which is most of a trial's memory. No step can follow."""
        self.fast_path.graphs = None
        for optimizer in self.optimizers:
            optimizer.state.clear()
        release_freed_memory()

    def take_step(self, rate_limit: float = 1.0) -> dict[str, Tensor]:
        if not self.model.training:  # an evaluation came between
            self.model.train()
        rate = min(learning_rate(self._config, self.step), rate_limit * self._config.peak_rate)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                share = group.get("rate_share", 1.0)
                group["lr"] = self._rates[share] if self.device.is_gpu else share * rate
        if self.device.is_gpu:
            for share, tensor in self._rates.items():
                tensor.fill_(share * rate)
        if self.average:
            self._decay.fill_(average_decay(self._config.average_decay, self.step))
        losses = self._within_memory(self._batches(self.step))
        self.step += 1
        return losses

    def _within_memory(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        while True:
            try:
                return self.fast_path.run(self._update, self._forward, arrays)
            except Exception as error:
                # Once some weights have moved, the step cannot be taken again.
                if not is_out_of_memory(error) or self._is_updating or self.micro_batches >= self._config.batch_size:
                    raise
            # Outside the handler, whose traceback holds the activations.
            self.micro_batches = min(2 * self.micro_batches, self._config.batch_size)
            self.fast_path.graphs = None
            self.model.zero_grad()
            torch.cuda.empty_cache()

    def _forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        with self.device.autocast():
            return self._losses(batch)

    def _update(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        parts = self.micro_batches
        if limit := self._config.tokens_at_once:
            parts = max(parts, math.ceil(batch["id"].numel() / limit))
        losses = self._backward(batch, 1.0) if parts == 1 else self._backward_in_parts(batch, parts)
        self._is_updating = True
        nn.utils.clip_grad_norm_(self.model.parameters(), self._config.gradient_clip, foreach=True)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if self.average:
            self.average.update(self._decay)
        self._is_updating = False
        return losses

    def _backward(self, batch: Mapping[str, Tensor], share: Tensor | float) -> dict[str, Tensor]:
        losses = {name: share * loss for name, loss in self._forward(batch).items()}
        losses["loss"].backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def _backward_in_parts(self, batch: Mapping[str, Tensor], count: int) -> dict[str, Tensor]:
        pieces = zip(*(tensor.chunk(count) for tensor in batch.values()), strict=True)
        parts = [dict(zip(batch, tensors, strict=True)) for tensors in pieces]
        losses = [self._backward(part, self._weigh(part) / self._weigh(batch)) for part in parts]
        return {name: torch.stack([each[name] for each in losses]).sum() for name in losses[0]}
