"""Compiling a model's repeated blocks, which takes seconds where the whole model would take minutes.

Compiled code is kept by function, not by model, so a reused worker has it for the next trial.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from types import MethodType
from typing import Any, ParamSpec, TypeVar

import torch
from torch import nn

from trainables.training.free_dropout import rates_as_inputs

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

VARIANTS_KEPT = 64
_active = ContextVar("compiling", default=False)


def repeated_blocks(model: nn.Module) -> list[nn.Module]:
    """The items of the innermost module lists that hold a norm: the layers of our encoder and of the hub's."""

    def holds(module: nn.Module, kind: type) -> bool:
        return any(isinstance(inner, kind) for inner in module.modules())

    items = (item for module in model.modules() if isinstance(module, nn.ModuleList) for item in module)
    return [item for item in items if holds(item, nn.LayerNorm) and not holds(item, nn.ModuleList)]


def fused(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Marks a function that is compiled whenever the blocks are."""

    @wraps(function)
    def choose(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return (_compiled(function) if _active.get() else function)(*args, **kwargs)

    return choose


@contextmanager
def compiling(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """Outside of this the model is plain, so evaluating and copying it compile nothing."""
    from torch._dynamo import config

    token = _active.set(True)
    for block in blocks:
        block.forward = MethodType(_compiled(type(block).forward), block)
    try:
        with config.patch(recompile_limit=VARIANTS_KEPT, specialize_float=True), rates_as_inputs(blocks):
            yield
    finally:
        _active.reset(token)
        for block in blocks:
            del block.forward


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=True)  # one compilation serves every length
