"""A moving average of the weights, which is what gets evaluated and saved."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class WeightAverage:
    def __init__(self, model: nn.Module) -> None:
        self._weights = {name: each.detach() for name, each in model.named_parameters() if each.requires_grad}
        self.averages = {name: weight.clone() for name, weight in self._weights.items()}

    def update(self, decay: Tensor) -> None:
        averages = list(self.averages.values())
        gaps = torch._foreach_sub(list(self._weights.values()), averages)
        torch._foreach_mul_(gaps, 1 - decay)
        torch._foreach_add_(averages, gaps)

    @contextmanager
    def in_place_of_weights(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for name, weight in self._weights.items():  # by copying, because a CUDA graph holds their addresses
            kept = weight.clone()
            weight.copy_(self.averages[name])
            self.averages[name].copy_(kept)


def average_decay(highest: float, step: int) -> float:
    """Low at first, so that the random starting weights are soon forgotten."""
    return min(highest, (1 + step) / (10 + step))
