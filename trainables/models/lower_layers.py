"""Holds back the lower layers of a hub encoder while it trains: freezes them, or has them learn more slowly."""

from typing import Any

import torch
from torch import Tensor, nn

from trainables.models.config import count_frozen

PROBE_LENGTH = 16


def hold_back_lower_layers(model: nn.Module, embeddings: bool, layers: int | None, decay: float = 1.0) -> None:
    """Freezes the embeddings, and with them the lowest `layers` but never the top one.

    Each layer also gets `decay` times the learning rate of the one above it, as the `rate_share` of its weights.
    """
    encoder: Any = model.get_submodule("encoder")
    table, stack = _embeddings(encoder.pretrained), _stack(encoder.pretrained)
    frozen = count_frozen(layers, len(stack))
    levels = _levels(encoder, table, stack) if frozen or decay < 1 else []
    for depth, level in enumerate(reversed(levels)):
        for weight in level:
            setattr(weight, "rate_share", decay**depth)  # noqa: B010 (not an attribute that torch declares)
    if embeddings or layers != 0:
        table.requires_grad_(False)
    for level in levels[: frozen + 1] if frozen else ():
        for weight in level:
            weight.requires_grad_(False)


def _embeddings(pretrained: Any) -> nn.Module:
    return getattr(pretrained, "embeddings", None) or pretrained.get_input_embeddings()


def _stack(pretrained: Any) -> list[nn.Module]:
    """Lists the layers. ALBERT's share their weights, so none of them is listed."""
    depth = pretrained.config.num_hidden_layers
    stacks = (each for each in pretrained.modules() if isinstance(each, nn.ModuleList) and len(each) == depth)
    return list(next(stacks, ()))


def _levels(encoder: Any, embeddings: nn.Module, stack: list[nn.Module]) -> list[list[Tensor]]:
    """Lists the weights of the embeddings, and then those of each layer.

    A weight outside them joins the level below the first layer that depends on it, or else it would keep the backward
    pass going down to there. Such are DeBERTa's and MPNet's relative positions, and ELECTRA's projection.
    """
    levels: list[list[Tensor]] = [list(each.parameters()) for each in (embeddings, *stack)]
    placed = {weight for level in levels for weight in level}
    others = [each for name, each in encoder.named_parameters() if each not in placed and ".pooler." not in name]
    for level, output in zip(levels, _outputs_of_layers(encoder, stack) if others else (), strict=False):
        if others:
            gradients = torch.autograd.grad(output.sum(), others, retain_graph=True, allow_unused=True)
            level += [weight for weight, gradient in zip(others, gradients, strict=True) if gradient is not None]
            others = [weight for weight, gradient in zip(others, gradients, strict=True) if gradient is None]
    return levels


def _outputs_of_layers(encoder: Any, stack: list[nn.Module]) -> list[Tensor]:
    """Runs the encoder on a made-up window, without dropout and so without drawing random numbers."""
    outputs: list[Tensor] = []

    def keep(_layer: nn.Module, _inputs: Any, output: Any) -> None:
        outputs.append(output if isinstance(output, Tensor) else output[0])

    hooks, was_training = [layer.register_forward_hook(keep) for layer in stack], encoder.training
    present = torch.ones(1, PROBE_LENGTH, dtype=torch.bool)
    encoder.eval()({"id": present.long(), "present": present, "in_second": ~present, "in_question": ~present})
    encoder.train(was_training)
    for hook in hooks:
        hook.remove()
    return outputs
