"""Chooses the device that a trial computes on, with the precision and batch sizes that suit it."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from trainables.core.errors import InputError, is_out_of_memory
from trainables.core.hardware import BF16_FLAGS
from trainables.core.wording import counted

Result = TypeVar("Result")
Forward = Callable[[Mapping[str, Tensor]], Result]

PRECISION_NAMES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}


def cpu_has_bf16() -> bool:
    """Tells whether this CPU has instructions for bf16."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in BF16_FLAGS)


@dataclass(frozen=True)
class Device:
    """A CPU or a GPU, with the precision, padding and evaluation batch size to use on it."""

    target: torch.device
    bf16: bool
    pad_to_multiple: int
    evaluation_batch: int
    fp16: bool = False
    """Whether to compute in fp16, as a GPU without bf16 does. Training then scales its loss."""

    @classmethod
    def choose(cls, cpu_bf16: bool = False) -> "Device":
        """Chooses the GPU if there is one, or else the CPU."""
        if torch.cuda.is_available():
            bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
            return cls._at(torch.device("cuda"), bf16, fp16=not bf16)
        return cls.cpu(cpu_bf16)

    @classmethod
    def cpu(cls, cpu_bf16: bool = False) -> "Device":
        """Returns the CPU. With `cpu_bf16` it computes in bf16 if it has the instructions, as emulation is slow."""
        return cls._at(torch.device("cpu"), cpu_bf16 and cpu_has_bf16(), fp16=False)

    @classmethod
    def named(cls, name: str | None, precision: str) -> "Device":
        """Returns "cpu", "cuda" or "cuda:N", or for None the GPU if there is one. `precision` is as in "bfloat16"."""
        target = cls.choose().target if name is None else torch.device(name)
        if target.type == "cuda" and (target.index or 0) >= (count := torch.cuda.device_count()):
            raise InputError(
                f"device is '{name}', and torch finds {counted(count, 'GPU')}. Name another, such as 'cpu'."
            )
        return cls._at(target, bf16=precision == "bfloat16", fp16=precision == "float16")

    @classmethod
    def _at(cls, target: torch.device, bf16: bool, fp16: bool) -> "Device":
        if target.type == "cuda":
            return cls(target, bf16, pad_to_multiple=32, evaluation_batch=128, fp16=fp16)
        # Small batches stay in a CPU's cache, and padding there is paid in full.
        return cls(target, bf16, pad_to_multiple=8, evaluation_batch=16, fp16=fp16)

    @property
    def is_gpu(self) -> bool:
        """Whether the device is a CUDA GPU."""
        return self.target.type == "cuda"

    @property
    def description(self) -> str:
        """The name and precision, as in "Tesla T4, fp16" or "CPU, fp32". The precision follows the last comma."""
        name = torch.cuda.get_device_name(self.target) if self.is_gpu else "CPU"
        return f"{name}, {PRECISION_NAMES[self.precision]}"

    @property
    def precision(self) -> torch.dtype:
        """The floating-point type that forward passes compute in."""
        return torch.bfloat16 if self.bf16 else torch.float16 if self.fp16 else torch.float32

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Runs a forward pass at the device's precision, and without cuDNN's attention.

        With a mask, that kernel can give NaN gradients at 64, 192, 320 or 448 tokens, which are lengths that we pad to.
        The forward pass chooses the backward pass's kernel too.
        """
        is_mixed, was_enabled = self.precision != torch.float32, torch.backends.cuda.cudnn_sdp_enabled()
        torch.backends.cuda.enable_cudnn_sdp(False)
        try:
            with torch.autocast(self.target.type, self.precision if is_mixed else None, enabled=is_mixed):
                yield
        finally:
            if was_enabled:  # The user's program gets its setting back, in whatever order its threads end.
                torch.backends.cuda.enable_cudnn_sdp(True)

    def with_fp32_fallback(self, model: Forward[Result]) -> Forward[Result]:
        """Wraps a model so that a batch which overflows fp16 is run again in fp32.

        Models trained in bf16 can need it.
        """

        def score(batch: Mapping[str, Tensor]) -> Result:
            output = model(batch)
            parts = output.values() if isinstance(output, dict) else output if isinstance(output, tuple) else [output]
            if all(part.isfinite().all() for part in parts if isinstance(part, Tensor)):
                return output
            with torch.autocast(self.target.type, enabled=False):
                return model(batch)

        return score if self.precision == torch.float16 else model

    def put(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        """Copies the arrays of a batch to the device as tensors."""
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        if not self.is_gpu:
            return tensors
        # A copy from pinned memory does not wait for the kernels queued before it.
        return {name: tensor.pin_memory().to(self.target, non_blocking=True) for name, tensor in tensors.items()}

    def within_memory(self, evaluate: Callable[["Device"], Result]) -> Result:
        """Calls `evaluate` with this device, and halves the evaluation batch each time that memory runs out."""
        try:
            return evaluate(self)
        except Exception as error:
            if not is_out_of_memory(error) or self.evaluation_batch == 1:
                raise
        # cuBLAS and cuDNN allocate outside torch's cache, so they find room only once that is given back.
        gc.collect()
        torch.cuda.empty_cache()
        return replace(self, evaluation_batch=self.evaluation_batch // 2).within_memory(evaluate)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Runs a block on a random stream of its own, so that an evaluation does not change how training goes on."""
        with torch.random.fork_rng(devices=[self.target] if self.is_gpu else []):
            torch.manual_seed(seed)
            yield

    def random_state(self) -> Tensor:
        """Returns the state of the device's random generator, for a checkpoint."""
        return torch.cuda.get_rng_state() if self.is_gpu else torch.get_rng_state()

    def set_random_state(self, state: Tensor) -> None:
        """Restores the state that `random_state` returned."""
        if self.is_gpu:
            torch.cuda.set_rng_state(state)
        else:
            torch.set_rng_state(state)
