"""Defines how weights are updated: optimizers, learning-rate schedules, weight averaging and fp16 loss scaling."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from trainables.training.config import OptimizerConfig
from trainables.training.device import Device

TRANSFORMER_ADAM = ((0.9, 0.98), 1e-6)
USUAL_ADAM = ((0.9, 0.999), 1e-8)

# A shape's first step is never captured, which torch takes for a mistake.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ADAMW_UPDATE_SIZE = 0.2
"""The typical size of AdamW's updates. Muon's are scaled to it, so that the two can share a learning rate."""

FIRST_SCALE = 2.0**12
"""The loss scale at the start.

It is below torch's, as a short trial cannot spare the steps that a high one overflows.
"""
SMALLEST_SCALE = 0.5
STEPS_BEFORE_GROWTH = 200
"""The good steps in a row that double the loss scale. A step that overflows halves it."""


def build_optimizers(model: nn.Module, config: OptimizerConfig, device: Device) -> list[torch.optim.Optimizer]:
    """Builds the optimizers for a model's trainable weights.

    Muon takes the matrices of `blocks`, and AdamW the rest.
    """
    for_muon, decayed, undecayed = [], [], []
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if config.optimizer == "muon" and parameter.ndim == 2 and "blocks" in name.split("."):
            for_muon.append(parameter)
        elif parameter.ndim >= 2:
            decayed.append(parameter)
        else:
            undecayed.append(parameter)
    groups = [
        {"params": [each for each in weights if _rate_share(each) == share], "weight_decay": decay, "rate_share": share}
        for share in sorted({_rate_share(each) for each in (*decayed, *undecayed)})
        for weights, decay in ((decayed, config.weight_decay), (undecayed, 0.0))
    ]
    if config.optimizer == "adadelta":
        return [torch.optim.Adadelta(groups, config.peak_rate, foreach=True, capturable=device.is_gpu)]
    betas, epsilon = USUAL_ADAM if config.optimizer == "adam" else TRANSFORMER_ADAM
    adamw = torch.optim.AdamW(groups, config.peak_rate, betas, epsilon, fused=True, capturable=device.is_gpu)
    return [adamw, Muon(for_muon, config.peak_rate, config.weight_decay, device.precision)] if for_muon else [adamw]


def _rate_share(weight: nn.Parameter) -> float:
    """Returns a weight's share of the learning rate, which a model may set as the weight's `rate_share`."""
    return getattr(weight, "rate_share", 1.0)


def learning_rate(config: OptimizerConfig, step: int) -> float:
    """Returns the scheduled learning rate of a step, counted from 0."""
    steps, peak = config.steps, config.peak_rate
    warmup = max(1, round(config.warmup * steps))
    if step < warmup:
        return peak * (step + 1) / warmup
    if config.schedule == "constant":
        return peak
    if config.schedule == "inverse_root":
        return peak * math.sqrt(warmup / (step + 1))
    return peak * min(1.0, (steps - step) / (steps - max(warmup, config.hold * steps)))


class Muon(torch.optim.Optimizer):
    """The Muon optimizer, which steps along the orthogonalised momentum of each matrix.

    `torch.optim.Muon` takes the matrices one at a time and always in bf16, which many CPUs only emulate. This one
    stacks the matrices of one shape, and uses the device's own precision.
    """

    def __init__(
        self, matrices: Iterable[Tensor], lr: float, weight_decay: float, precision: torch.dtype = torch.float32
    ) -> None:
        self._precision = precision
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": alike} for alike in by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Updates all matrices, one stack of equal shapes at a time."""
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            # Pretraining leaves the matrices for alignment unused.
            gradients = torch.stack([torch.zeros_like(each) if each.grad is None else each.grad for each in matrices])
            state = self.state[matrices[0]]  # The first matrix holds the whole stack's momentum.
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            state["momentum"].lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalise(gradients.lerp_(state["momentum"], MOMENTUM), self._precision)
            torch._foreach_mul_(matrices, 1 - rate * group["weight_decay"])
            scale = ADAMW_UPDATE_SIZE * max(matrices[0].shape) ** 0.5
            torch._foreach_add_(matrices, updates.mul_(-rate * scale).unbind())  # On a GPU the rate is a tensor.


def orthogonalise(stack: Tensor, precision: torch.dtype) -> Tensor:
    """Moves the singular values of each matrix in [count, rows, columns] close to 1, by Newton-Schulz iteration."""
    tall = stack.shape[1] > stack.shape[2]
    # Gradients lie below the range of fp16 until they are normalised.
    wide = (stack.mT if tall else stack).to(torch.float32 if precision == torch.float16 else precision)
    wide = (wide / wide.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).to(precision)
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = wide @ wide.mT
        wide = torch.baddbmm(wide, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), wide, beta=linear)
    return (wide.mT if tall else wide).to(stack.dtype).contiguous()


class WeightAverage:
    """An exponential moving average of a model's trainable weights, which is scored and saved in their place."""

    def __init__(self, model: nn.Module) -> None:
        self._weights = {name: each.detach() for name, each in model.named_parameters() if each.requires_grad}
        self.averages = {name: weight.clone() for name, weight in self._weights.items()}

    def update(self, decay: Tensor) -> None:
        """Moves the averages towards the current weights by the share 1 - `decay`."""
        averages = list(self.averages.values())
        gaps = torch._foreach_sub(list(self._weights.values()), averages)
        torch._foreach_mul_(gaps, 1 - decay)
        torch._foreach_add_(averages, gaps)

    @contextmanager
    def in_place_of_weights(self) -> Iterator[None]:
        """Gives the model the averaged weights while the context is open."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for name, weight in self._weights.items():  # Values are copied, as a CUDA graph holds the addresses.
            kept = weight.clone()
            weight.copy_(self.averages[name])
            self.averages[name].copy_(kept)


def average_decay(highest: float, step: int) -> float:
    """Returns the average's decay at a step. It is low at first, so that the starting weights are soon forgotten."""
    return min(highest, (1 + step) / (10 + step))


class LossScale:
    """Dynamic loss scaling for fp16, in which small gradients would otherwise round to zero.

    `torch.amp.GradScaler` waits for the device to decide whether to step. Here the device decides, so a step that
    overflows is skipped inside a CUDA graph too.
    """

    def __init__(self, device: torch.device) -> None:
        self.scale = torch.full((), FIRST_SCALE, device=device)
        self.good_steps = torch.zeros((), dtype=torch.int32, device=device)
        self.overflowed = torch.zeros((), device=device)
        """A flag that is 1 if the last gradients were not finite, and else 0."""
        self._skipped = torch.zeros((), device=device)

    @property
    def state(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint keeps."""
        return {"scale": self.scale, "good_steps": self.good_steps}

    def has_collapsed(self) -> bool:
        """Tells whether the gradients overflow even unscaled. The call waits for the device."""
        return self.scale.item() <= SMALLEST_SCALE

    def take_skipped(self) -> int:
        """Returns the number of steps skipped since the last call. The call waits for the device."""
        skipped = int(self._skipped.item())
        self._skipped.zero_()
        return skipped

    def unscale(self, model: nn.Module) -> None:
        """Divides the model's gradients by the scale, and records in `overflowed` whether any is not finite."""
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, self.overflowed.zero_(), self.scale.reciprocal())

    @contextmanager
    def skipping_overflow(self, optimizers: Sequence[torch.optim.Optimizer]) -> Iterator[None]:
        """Voids the optimizer steps taken in the context if the gradients overflowed, and then adjusts the scale."""
        fused = [optimizer for optimizer in optimizers if optimizer.defaults.get("fused")]
        undone = [optimizer for optimizer in optimizers if optimizer not in fused]
        before = {tensor: tensor.detach().clone() for tensor in _changed_by(undone)}
        for optimizer in fused:
            vars(optimizer)["found_inf"] = self.overflowed  # torch's fused kernel skips a step on this flag.
        try:
            yield
        finally:
            for optimizer in fused:
                del vars(optimizer)["found_inf"]
        overflowed = self.overflowed.bool()
        for tensor in _changed_by(undone):
            # State that this step made goes back to zeros, where all of ours starts.
            kept = before[tensor] if tensor in before else tensor.new_zeros(())
            torch.where(overflowed, kept, tensor.detach(), out=tensor.detach())
        torch._amp_update_scale_(self.scale, self.good_steps, self.overflowed, 2.0, 0.5, STEPS_BEFORE_GROWTH)
        self.scale.clamp_(min=SMALLEST_SCALE)  # Near 0, unscaling would itself overflow, unseen by the check.
        self._skipped += self.overflowed


def _changed_by(optimizers: Sequence[torch.optim.Optimizer]) -> Iterator[Tensor]:
    """Yields every tensor that a step of these optimizers changes."""
    for optimizer in optimizers:
        yield from (weight for group in optimizer.param_groups for weight in group["params"])
        yield from (tensor for state in optimizer.state.values() for tensor in state.values())
