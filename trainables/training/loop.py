"""Implements the one training loop, which knows nothing of the model or the loss that it is given."""

import gc
import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from trainables.core.errors import Diverged, is_out_of_memory
from trainables.core.hardware import release_freed_memory, reuse_freed_memory
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device
from trainables.training.fast_path import FastPath, NoRoomToCapture
from trainables.training.optimizers import LossScale, WeightAverage, average_decay, build_optimizers, learning_rate

Losses = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]
"""A function from a batch to its named losses, of which "loss" is minimised."""
Batches = Callable[[int], Mapping[str, np.ndarray]]
"""A function from the number of a step to its batch."""
BatchWeight = Callable[[Mapping[str, Tensor]], Tensor | int]
"""A function from a batch to the divisor of its mean loss, by which the parts of a batch are weighted."""


def count_rows(batch: Mapping[str, Tensor]) -> int:
    """Counts the examples in a batch."""
    return len(next(iter(batch.values())))


class Trainer:
    """Trains a model step by step. It splits batches when memory runs out, and leaves fp16 when that overflows."""

    def __init__(
        self,
        model: nn.Module,
        losses: Losses,
        batches: Batches,
        config: OptimizerConfig,
        device: Device,
        weigh: BatchWeight = count_rows,
    ) -> None:
        if not device.is_gpu:
            reuse_freed_memory()
        self.model = model.to(device.target).train()
        self.optimizers = build_optimizers(self.model, config, device)
        self.average = WeightAverage(self.model) if config.average_decay else None
        self.loss_scale = LossScale(device.target) if device.precision == torch.float16 else None
        self.fast_path = FastPath(self.model, config, device)
        self.device = device
        self.step = 0
        self.micro_batches = 1
        self.has_left_fp16 = False
        self._losses, self._batches, self._config, self._weigh = losses, batches, config, weigh
        self._is_updating = False
        # What changes from step to step lives in tensors, where a CUDA graph can see it.
        shares = {group.get("rate_share", 1.0) for optimizer in self.optimizers for group in optimizer.param_groups}
        self._rates = {share: torch.zeros((), device=device.target) for share in shares}
        self._decay = torch.zeros((), device=device.target)

    @property
    def note(self) -> str:
        """A remark for the user on any slower way that training had to take, or ""."""
        parts = self.micro_batches
        in_parts = f"Memory is short, so a trial takes each batch in {parts} parts. Its gradients stay the same."
        in_fp32 = "A trial's numbers are too large for fp16, so it goes on in fp32." if self.has_left_fp16 else ""
        return "\n".join(filter(None, [self.fast_path.note if parts == 1 else in_parts, in_fp32]))

    def train_until(self, examples: int, rate_cap: Callable[[], float] = lambda: 1.0) -> dict[str, float]:
        """Trains until this many examples have been seen in all, and returns the mean losses of those steps.

        The losses stay on the device until the end, so that no step waits for it. `rate_cap` caps each step's share
        of the peak learning rate, and ends the training by returning 0.
        """
        first, last = self.step, math.ceil(examples / self._config.batch_size)
        totals: dict[str, Tensor] = {}
        while self.step < last and (limit := rate_cap()):
            for name, loss in self.take_step(limit).items():
                totals[name] = loss + totals.get(name, 0.0)
        release_freed_memory()
        means = {name: total.item() / (self.step - first) for name, total in totals.items()}
        is_finite = all(map(math.isfinite, means.values()))
        if self.loss_scale:
            skipped = self.loss_scale.take_skipped()
            if not is_finite or self.loss_scale.has_collapsed():
                # The steps that overflowed moved no weight, so as many are taken again.
                self.step = max(first, self.step - max(1, skipped))
                self.leave_fp16()
                return self.train_until(examples, rate_cap)
        if not is_finite:
            raise Diverged(f"the loss is {means['loss']} by step {self.step}")
        return means

    def leave_fp16(self) -> None:
        """Goes on in fp32, for a model whose numbers no loss scale keeps within fp16, such as one trained in bf16."""
        self.device, self.loss_scale, self.has_left_fp16 = replace(self.device, fp16=False), None, True
        self.fast_path.capture_anew()

    def averaged(self) -> AbstractContextManager[None]:
        """Returns a context in which the model has its averaged weights, if an average is kept."""
        return self.average.in_place_of_weights() if self.average else nullcontext()

    def end(self) -> None:
        """Frees what only training needs, which is most of a trial's memory. No step can follow."""
        self.fast_path.graphs = None
        for optimizer in self.optimizers:
            optimizer.state.clear()
        release_freed_memory()

    def take_step(self, rate_cap: float = 1.0) -> dict[str, Tensor]:
        """Takes one optimizer step at no more than `rate_cap` of the peak learning rate, and returns its losses."""
        if not self.model.training:  # An evaluation leaves the model in eval mode.
            self.model.train()
        rate = min(learning_rate(self._config, self.step), rate_cap * self._config.peak_rate)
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
        """Runs a step. When memory runs out, it tries again without CUDA graphs, and then in ever smaller parts."""
        while True:
            try:
                return self.fast_path.run(self._update, self._forward, arrays)
            except Exception as error:
                # Once some weights have moved, the step cannot be taken again.
                has_moved = self._is_updating and not isinstance(error, NoRoomToCapture)
                can_shrink = self.fast_path.graphs is not None or self.micro_batches < self._config.batch_size
                if not is_out_of_memory(error) or has_moved or not can_shrink:
                    raise
            # Memory is freed outside the handler, whose traceback holds the activations.
            if self.fast_path.graphs is not None:  # The graphs' own pool of memory can double the peak.
                self.fast_path.drop_graphs("A trial is short of memory")
            else:
                self.micro_batches = min(2 * self.micro_batches, self._config.batch_size)
            self._is_updating = False
            self.model.zero_grad()
            gc.collect()  # An error that names its cause can hold a graph in a cycle.
            torch.cuda.empty_cache()

    def _forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        with self.device.autocast():
            return self._losses(batch)

    def _update(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        parts, self._is_updating = self.micro_batches, False  # A capture that broke may have left it set.
        if limit := self._config.tokens_at_once:
            parts = max(parts, math.ceil(batch["id"].numel() / limit))
        losses = self._backward(batch, 1.0) if parts == 1 else self._backward_in_parts(batch, parts)
        if scale := self.loss_scale:
            scale.unscale(self.model)
        nn.utils.clip_grad_norm_(self.model.parameters(), self._config.gradient_clip, foreach=True)
        with scale.skipping_overflow(self.optimizers) if scale else nullcontext():
            self._is_updating = True
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()
        if self.average:  # After an overflow the decay is 1, which leaves the average as it is.
            self.average.update(self._decay.maximum(scale.overflowed) if scale else self._decay)
        self._is_updating = False
        return losses

    def _backward(self, batch: Mapping[str, Tensor], share: Tensor | float) -> dict[str, Tensor]:
        losses = {name: share * loss for name, loss in self._forward(batch).items()}
        (losses["loss"] * self.loss_scale.scale if self.loss_scale else losses["loss"]).backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def _backward_in_parts(self, batch: Mapping[str, Tensor], count: int) -> dict[str, Tensor]:
        pieces = zip(*(tensor.chunk(count) for tensor in batch.values()), strict=True)
        parts = [dict(zip(batch, tensors, strict=True)) for tensors in pieces]
        losses = [self._backward(part, self._weigh(part) / self._weigh(batch)) for part in parts]
        return {name: torch.stack([each[name] for each in losses]).sum() for name in losses[0]}
