"""Speeds up a training step with CUDA graphs and `torch.compile`, and falls back to plain steps where those fail.

Small models are bound by kernel launches, so a whole step is captured as a graph, one for each shape of batch. Only a
model's repeated blocks are compiled, which takes seconds where the whole model would take minutes. Compiled code is
kept by function and not by model, so a reused worker has it for the next trial.
"""

import gc
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from types import MethodType
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from trainables.core.errors import first_line, is_out_of_memory
from trainables.training.config import OptimizerConfig
from trainables.training.device import Device

STEPS_WORTH_GRAPHS = 50
STEPS_WORTH_COMPILING = 2000

Step = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]
"""A function from a batch to its named losses: either a whole training step or only its forward pass."""

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

VARIANTS_KEPT = 64
_active = ContextVar("compiling", default=False)

USUAL_RATES = (0.0, 0.1)
"""The dropout rates of the built-in searches and of most hub models.

They are compiled as constants, because a variable rate cuts a block into two graphs.
"""


class FastPath:
    """Runs the steps of one trainer in the fastest way that works: compiled, as CUDA graphs, or plainly."""

    def __init__(self, model: nn.Module, config: OptimizerConfig, device: Device) -> None:
        self._model, self._device = model, device
        choice: str = config.fast_path
        if choice == "auto":
            worth = "compiled" if config.steps >= STEPS_WORTH_COMPILING else "graphs"
            choice = worth if device.is_gpu and config.steps >= STEPS_WORTH_GRAPHS else "plain"
        self.blocks = repeated_blocks(model) if choice == "compiled" else []
        self.graphs = StepGraphs(device) if device.is_gpu and choice != "plain" else None
        self.note = ""
        """A remark for the user on why training is slower than it could be."""
        if device.is_gpu and config.fast_path == "auto" and choice != "compiled" and repeated_blocks(model):
            self.note = f"Runs of under {STEPS_WORTH_COMPILING:,} steps are not compiled."

    def drop_graphs(self, reason: str) -> None:
        """Stops using CUDA graphs, and keeps the reason for the user."""
        self.graphs, self.note = None, f"{reason}, so it runs without CUDA graphs."

    def capture_anew(self) -> None:
        """Discards the captured graphs after the step has changed, which a graph would not notice."""
        if self.graphs is not None:
            self.graphs = StepGraphs(self._device)

    def run(self, step: Step, forward: Step, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        """Runs one step on a batch. If it fails, it turns compiling or graphs off and runs the step again.

        Triton, the C compiler and generated code raise errors of any class, so the class does not tell what failed.
        An error of the model's own comes again on the plain path, and is raised from there.
        """
        if self.graphs is None and not self.blocks:
            return step(self._device.put(arrays))
        compiled = compiling(self.blocks) if self.blocks else lambda function: function
        stepped: list[torch.optim.Optimizer] = []
        try:
            with register_optimizer_step_pre_hook(lambda optimizer, *_: stepped.append(optimizer)):
                if self.graphs is None:
                    return compiled(step)(self._device.put(arrays))
                return self.graphs.run(compiled(step), compiled(forward), arrays)
        except NotCapturable as error:
            self.drop_graphs(str(error))
        except Exception as error:
            # A step that has moved weights cannot be taken again, and a lack of memory is the trainer's to handle.
            if stepped or (is_out_of_memory(error) and not _comes_from_compiler(error)):
                raise
            if self.blocks:
                self.blocks, self.note = [], f"Compiling failed, so the model runs uncompiled ({_summary(error)})."
                self.capture_anew()  # The plain kernels need a first step of each shape too.
            else:
                self.drop_graphs(f"A step failed ({_summary(error)})")
        self._model.zero_grad()
        return self.run(step, forward, arrays)


def _comes_from_compiler(error: Exception) -> bool:
    return type(error).__module__.startswith(("torch._dynamo", "torch._inductor", "triton"))


def _summary(error: BaseException) -> str:
    return first_line(error) or type(error).__name__


class NotCapturable(Exception):
    """A step cannot become a CUDA graph, for the reason in the message. No weight has moved."""


class NoRoomToCapture(MemoryError):
    """Memory ran out while a step was captured. A capture runs no kernel, so no weight has moved."""


@dataclass(frozen=True)
class Graph:
    """A captured step, with the tensors that it reads its batch from and writes its losses to."""

    kernels: torch.cuda.CUDAGraph
    batch: dict[str, Tensor]
    losses: dict[str, Tensor]


class StepGraphs:
    """Captures a training step as one CUDA graph for each shape of batch, and replays those graphs."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream()
        # The graphs share their memory, which is safe because each one's losses are used before the next runs.
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: dict[tuple[tuple[int, ...], ...], Graph | None] = {}

    @property
    def count(self) -> int:
        """The number of graphs captured so far."""
        return sum(graph is not None for graph in self._graphs.values())

    def run(self, step: Step, forward: Step, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        """Runs a step on a batch, by replaying the graph for its shape.

        A shape's first step runs plainly, which sets up kernels and optimizer state. Its second step is captured.
        """
        shapes = tuple(array.shape for array in arrays.values())
        if shapes not in self._graphs:
            with self._on_own_stream():
                losses = step(self._device.put(arrays))
            self._graphs[shapes] = None
            return losses
        graph = self._graphs[shapes] or self._capture(step, forward, self._device.put(arrays))
        self._graphs[shapes] = graph
        for name, array in arrays.items():
            graph.batch[name].copy_(torch.from_numpy(array).pin_memory(), non_blocking=True)
        graph.kernels.replay()
        return graph.losses

    def _capture(self, step: Step, forward: Step, batch: dict[str, Tensor]) -> Graph:
        with self._on_own_stream():
            _check_capturable(forward, batch)
        kernels = torch.cuda.CUDAGraph()
        gc.disable()  # Collecting an earlier trial's graph would break the capture.
        try:
            with (
                _own_workspaces(),
                self._on_own_stream(),  # torch stays on the capture's stream if it fails to end the capture.
                torch.cuda.graph(kernels, self._pool, self._stream, capture_error_mode="thread_local"),
            ):
                losses = step(batch)
        except Exception as error:
            _release_generators()
            if is_out_of_memory(error):
                raise NoRoomToCapture from error
            # Ending a broken capture raises an error of its own, which only points to the first.
            raise NotCapturable(f"Capturing a step failed ({_summary(error.__context__ or error)})") from error
        finally:
            gc.enable()
        return Graph(kernels, batch, losses)

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)


@contextmanager
def _own_workspaces() -> Iterator[None]:
    """Makes cuBLAS allocate the workspaces of a capture anew, so that they lie in the graph's pool and last with it.

    Otherwise a graph points to its stream's workspaces, which torch frees with any other graph of that stream, such as
    an earlier trial's. torch's own compiler makes the same two calls, which have no public form.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


def _release_generators() -> None:
    """Gives each GPU's random generator a fresh copy of its state.

    After a broken capture, torch 2.11 takes the old state to be still capturing, and refuses to draw from it.
    """
    for generator in torch.cuda.default_generators:
        generator.graphsafe_set_state(generator.clone_state())


def _check_capturable(forward: Step, batch: Mapping[str, Tensor]) -> None:
    """Raises `NotCapturable` if the forward pass waits for the device.

    This is checked beforehand, because a capture that breaks keeps its memory until the process ends.
    """
    warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
    torch.cuda.set_sync_debug_mode("error")
    try:
        forward(batch)
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        raise NotCapturable("This model waits for the GPU within a step") from error
    finally:
        torch.cuda.set_sync_debug_mode("default")


def repeated_blocks(model: nn.Module) -> list[nn.Module]:
    """Finds a model's transformer layers, as the items of its innermost module lists that hold a layer norm."""

    def holds(module: nn.Module, kind: type) -> bool:
        return any(isinstance(inner, kind) for inner in module.modules())

    items = (item for module in model.modules() if isinstance(module, nn.ModuleList) for item in module)
    return [item for item in items if holds(item, nn.LayerNorm) and not holds(item, nn.ModuleList)]


def compiled_with_blocks(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a function so that it is compiled within `compiling`, and runs plainly elsewhere."""

    @wraps(function)
    def choose(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return (_compiled(function) if _active.get() else function)(*args, **kwargs)

    return choose


@contextmanager
def compiling(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """Compiles the blocks while the context is open. Outside it, evaluating or copying the model compiles nothing."""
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
    return torch.compile(function, dynamic=True)  # One compilation serves every length.


class TensorDropout(nn.Dropout):
    """Dropout whose rate is a tensor. The compiler treats a tensor as an input, and a number as a constant."""

    rate: Tensor

    def forward(self, hidden: Tensor) -> Tensor:
        """Drops the share `rate` of the values in training, and scales up the rest."""
        if not self.training:
            return hidden
        return hidden * (torch.rand_like(hidden, dtype=torch.float32) >= self.rate) / (1 - self.rate)


@contextmanager
def rates_as_inputs(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """Keeps unusual dropout rates out of compiled code, which would otherwise be compiled again for each rate."""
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
    """Returns the dropout rates of an attention module, which in `transformers` is one that has `is_causal`.

    The attention kernel takes its rate only as a number, so that rate cannot become a tensor.
    """
    if not hasattr(module, "is_causal"):
        return []
    numbers = [rate for name, rate in vars(module).items() if "dropout" in name and isinstance(rate, float)]
    return numbers + [child.p for child in module.children() if isinstance(child, nn.Dropout)]


@cache
def _uncompiled(kind: type[nn.Module]) -> type[nn.Module]:
    """Makes a subclass of a module's class whose forward pass is never compiled."""
    return type(kind.__name__, (kind,), {"forward": torch.compiler.disable(kind.forward)})
