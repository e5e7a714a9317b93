"""CUDA graphs on a CPU. As with real ones, a capture changes no tensor, and a replay runs none of the step's Python."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainables.training.fast_path import StepGraphs


def _tensors(nest):
    return [leaf for leaf in tree_leaves(nest) if isinstance(leaf, torch.Tensor)]


class Recording(TorchDispatchMode):
    is_capturing = False

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, schema = kwargs or {}, function._schema.arguments
        given = dict(zip((each.name for each in schema), args, strict=False)) | kwargs
        written = [given.get(each.name) for each in schema if each.alias_info and each.alias_info.is_write]
        if "_fused_adam" in function.__name__ or "_amp_" in function.__name__:  # they write more than they declare
            written = given
        self.overwritten += [(tensor, tensor.clone()) for tensor in _tensors(written)]
        result = function(*args, **kwargs)
        if not function.is_view and function.namespace == "aten":
            self.calls.append((function, args, kwargs, result))
        return result

    @torch.no_grad()
    def replay(self):
        for function, args, kwargs, result in self.calls:
            for kept, fresh in zip(_tensors(result), _tensors(function(*args, **kwargs)), strict=True):
                kept.data.copy_(fresh)


@contextmanager
def capturing(recording, *_, **__):
    Recording.is_capturing = True
    try:
        with recording:
            yield
    finally:
        Recording.is_capturing = False
        for tensor, before in reversed(recording.overwritten):
            tensor.data.copy_(before)


def give_graphs(trainer, monkeypatch):
    """The learning rate must be constant, because on a CPU it is a number and not a tensor."""
    stream = SimpleNamespace(wait_stream=lambda other: None)
    answers = {
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": nullcontext,
        "graph_pool_handle": object,
        "set_sync_debug_mode": lambda mode: None,
        "CUDAGraph": Recording,
        "graph": capturing,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: self.clone())
    trainer.fast_path.graphs = StepGraphs(trainer.device)
    return trainer
