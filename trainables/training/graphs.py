"""Whole training steps as CUDA graphs, one for each shape of batch. Small models are bound by kernel launches."""

import gc
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trainables.core.errors import is_out_of_memory, with_causes
from trainables.training.device import Device

Step = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]


class NotCapturable(Exception):
    """The step waits for the device, which a graph cannot do."""


class NoRoomToCapture(MemoryError):
    """A capture runs no kernel, so no weight has moved, however far the step got."""


@dataclass(frozen=True)
class Graph:
    kernels: torch.cuda.CUDAGraph
    batch: dict[str, Tensor]
    losses: dict[str, Tensor]


class StepGraphs:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream()
        # The graphs share their memory, which is safe because each one's losses are used before the next runs.
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: dict[tuple[tuple[int, ...], ...], Graph | None] = {}

    @property
    def count(self) -> int:
        return sum(graph is not None for graph in self._graphs.values())

    def run(self, step: Step, forward: Step, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        """A shape's first step runs plainly, which sets up kernels and optimizer state. Its second is captured."""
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
        if not self.count:
            with self._on_own_stream():
                _check_capturable(forward, batch)
        kernels = torch.cuda.CUDAGraph()
        gc.disable()  # collecting an earlier trial's graph would break the capture
        try:
            with (
                self._on_own_stream(),  # torch stays on the capture's stream if it fails to end it
                torch.cuda.graph(kernels, self._pool, self._stream, capture_error_mode="thread_local"),
            ):
                losses = step(batch)
        except Exception as error:
            if any(map(is_out_of_memory, with_causes(error))):  # ending a broken capture may raise its own
                raise NoRoomToCapture from error
            raise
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


def _check_capturable(forward: Step, batch: Mapping[str, Tensor]) -> None:
    """Asked beforehand, because a capture that fails halfway can leave the device unusable."""
    warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
    torch.cuda.set_sync_debug_mode("error")
    try:
        forward(batch)
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        raise NotCapturable from error
    finally:
        torch.cuda.set_sync_debug_mode("default")
