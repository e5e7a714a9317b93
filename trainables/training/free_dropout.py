"""Keeps dropout's rate out of compiled code, which would otherwise be compiled again for each rate."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

USUAL_RATES = (0.0, 0.1)
"""Those of the built-in searches and of most hub models. They stay constants, as a free rate cuts a block in two."""


class TensorDropout(nn.Dropout):
    """The compiler takes a number for a constant, and a tensor for an input."""

    rate: Tensor

    def forward(self, hidden: Tensor) -> Tensor:
        if not self.training:
            return hidden
        return hidden * (torch.rand_like(hidden, dtype=torch.float32) >= self.rate) / (1 - self.rate)


@contextmanager
def rates_as_inputs(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """Within this, all rates but the usual ones share their compiled code."""
    classes: dict[nn.Module, type[nn.Module]] = {}

    def free(module: nn.Module, block: nn.Module) -> None:
        if module in classes:
            return
        if any(rate not in USUAL_RATES for rate in _attention_rates(module)):
            kind: type = type(module)
            classes[module], module.__class__ = kind, _uncompiled(kind)
        elif type(module) is nn.Dropout and module.p not in USUAL_RATES and module.p < 1:
            module.rate = torch.full((), module.p, device=next(block.parameters()).device)
            classes[module], module.__class__ = nn.Dropout, TensorDropout
        else:
            for child in module.children():
                free(child, block)

    try:
        for block in blocks:
            free(block, block)
        yield
    finally:
        for module, original in classes.items():
            module.__class__ = original
            if original is nn.Dropout:
                del module.rate


def _attention_rates(module: nn.Module) -> list[float]:
    """The attention kernel takes its rate only as a number. In `transformers`, its callers have `is_causal`."""
    if not hasattr(module, "is_causal"):
        return []
    numbers = [rate for name, rate in vars(module).items() if "dropout" in name and isinstance(rate, float)]
    return numbers + [child.p for child in module.children() if isinstance(child, nn.Dropout)]


@cache
def _uncompiled(kind: type[nn.Module]) -> type[nn.Module]:
    return type(kind.__name__, (kind,), {"forward": torch.compiler.disable(kind.forward)})
