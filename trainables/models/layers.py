"""Freezes or slows the lower layers of a hub encoder, which hold what is least particular to a task."""

from typing import Any

from torch import nn


def freeze_lower_layers(model: nn.Module, embeddings: bool, layers: int) -> str:
    """Freezes the embeddings, and with them the lowest `layers` but never the top one. Returns what fell short."""
    if not (embeddings or layers):
        return ""
    bottom, *stack = _levels(model)
    frozen = min(layers, max(0, len(stack) - 1))
    for level in (bottom, *stack[:frozen]):
        for weight in level:
            weight.requires_grad_(False)
    if frozen == layers:
        return ""
    return f"frozen_layers is {layers}, but this model has only {frozen} layers that can be frozen apart from the top."


def slow_lower_layers(model: nn.Module, decay: float) -> None:
    """Gives each layer `decay` times the learning rate of the one above it. The optimizer reads `rate_share`."""
    if decay < 1:
        for depth, level in enumerate(reversed(_levels(model))):
            for weight in level:
                setattr(weight, "rate_share", decay**depth)  # noqa: B010 (not an attribute that torch declares)


def _levels(model: nn.Module) -> list[list[nn.Parameter]]:
    """Lists the weights of the embeddings, and then of each layer. ALBERT's layers share theirs, so none is listed."""
    pretrained: Any = model.get_submodule("encoder.pretrained")
    depth = pretrained.config.num_hidden_layers
    stacks = (each for each in pretrained.modules() if isinstance(each, nn.ModuleList) and len(each) == depth)
    embeddings = getattr(pretrained, "embeddings", None) or pretrained.get_input_embeddings()
    return [list(level.parameters()) for level in (embeddings, *next(stacks, ()))]
