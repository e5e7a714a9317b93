"""Muon, which steps along the orthogonalised momentum of each matrix.

torch.optim.Muon takes the matrices one at a time and always in bf16, which many CPUs only emulate.
This one stacks matrices of one shape and takes the device's own precision.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ADAMW_UPDATE_SIZE = 0.2
"""With updates scaled to the typical size of AdamW's, the two share a learning rate."""


class Muon(torch.optim.Optimizer):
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
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            # Pretraining leaves the matrices for alignment unused.
            gradients = torch.stack([torch.zeros_like(each) if each.grad is None else each.grad for each in matrices])
            state = self.state[matrices[0]]  # holds the whole stack's momentum
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            state["momentum"].lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalise(gradients.lerp_(state["momentum"], MOMENTUM), self._precision)
            torch._foreach_mul_(matrices, 1 - rate * group["weight_decay"])
            scale = ADAMW_UPDATE_SIZE * max(matrices[0].shape) ** 0.5
            torch._foreach_add_(matrices, updates.mul_(-rate * scale).unbind())  # on a GPU the rate is a tensor


def orthogonalise(stack: Tensor, precision: torch.dtype) -> Tensor:
    """Moves the singular values of each matrix in [count, rows, columns] close to 1."""
    tall = stack.shape[1] > stack.shape[2]
    # Gradients lie below the range of fp16 until they are normalised.
    wide = (stack.mT if tall else stack).to(torch.float32 if precision == torch.float16 else precision)
    wide = (wide / wide.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).to(precision)
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = wide @ wide.mT
        wide = torch.baddbmm(wide, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), wide, beta=linear)
    return (wide.mT if tall else wide).to(stack.dtype).contiguous()
