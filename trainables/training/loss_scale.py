"""Loss scaling for fp16, in which small gradients would round to zero.

`torch.amp.GradScaler` waits for the device to decide whether to step. Here the device decides, so a step that
overflows is skipped inside a CUDA graph too.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

FIRST_SCALE = 2.0**12
"""Below torch's, because a short trial cannot spare the steps that overflow while a high one comes down."""
SMALLEST_SCALE = 0.5
STEPS_BEFORE_GROWTH = 200


class LossScale:
    def __init__(self, device: torch.device) -> None:
        self.scale = torch.full((), FIRST_SCALE, device=device)
        self.good_steps = torch.zeros((), dtype=torch.int32, device=device)
        self.overflowed = torch.zeros((), device=device)
        """1 if the last gradients were not finite, else 0."""
        self._skipped = torch.zeros((), device=device)

    @property
    def state(self) -> dict[str, Tensor]:
        return {"scale": self.scale, "good_steps": self.good_steps}

    def has_collapsed(self) -> bool:
        """Whether the gradients overflow even unscaled. It waits for the device."""
        return self.scale.item() <= SMALLEST_SCALE

    def take_skipped(self) -> int:
        """The steps skipped since it was last asked. It waits for the device."""
        skipped = int(self._skipped.item())
        self._skipped.zero_()
        return skipped

    def unscale(self, model: nn.Module) -> None:
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, self.overflowed.zero_(), self.scale.reciprocal())

    @contextmanager
    def skipping_overflow(self, optimizers: Sequence[torch.optim.Optimizer]) -> Iterator[None]:
        """After an overflow, the steps taken within this change nothing, and the scale is halved."""
        fused = [optimizer for optimizer in optimizers if optimizer.defaults.get("fused")]
        undone = [optimizer for optimizer in optimizers if optimizer not in fused]
        before = {tensor: tensor.detach().clone() for tensor in _changed_by(undone)}
        for optimizer in fused:
            vars(optimizer)["found_inf"] = self.overflowed  # how torch tells its kernel to skip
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
        self.scale.clamp_(min=SMALLEST_SCALE)  # near 0, unscaling would itself overflow, and after the check
        self._skipped += self.overflowed


def _changed_by(optimizers: Sequence[torch.optim.Optimizer]) -> Iterator[Tensor]:
    for optimizer in optimizers:
        yield from (weight for group in optimizer.param_groups for weight in group["params"])
        yield from (tensor for state in optimizer.state.values() for tensor in state.values())
