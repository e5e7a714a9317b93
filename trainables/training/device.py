"""Where a trial computes, and what suits that hardware."""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from trainables.core.errors import is_out_of_memory

Result = TypeVar("Result")


def cpu_has_bf16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))  # the last is Arm's


def release_freed_memory() -> None:
    """Hands freed pages back to the system. Batches of many shapes leave them scattered in glibc's heap."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@dataclass(frozen=True)
class Device:
    target: torch.device
    bf16: bool
    pad_to_multiple: int
    evaluation_batch: int

    @classmethod
    def choose(cls, cpu_bf16: bool = False) -> "Device":
        """With `cpu_bf16`, a CPU that has the instructions computes in bf16. Others would emulate it slowly."""
        if torch.cuda.is_available():
            bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
            return cls(torch.device("cuda"), bf16, pad_to_multiple=32, evaluation_batch=128)
        # Small batches stay in a CPU's cache, and padding there is paid in full.
        return cls(torch.device("cpu"), cpu_bf16 and cpu_has_bf16(), pad_to_multiple=8, evaluation_batch=16)

    @property
    def is_gpu(self) -> bool:
        return self.target.type == "cuda"

    @property
    def description(self) -> str:
        """As in "Tesla T4, fp16". A CPU's begins with "CPU", and the precision follows the last comma."""
        name = torch.cuda.get_device_name(self.target) if self.is_gpu else "CPU"
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.target.type, torch.bfloat16, enabled=self.bf16)

    def put(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        if not self.is_gpu:
            return tensors
        # A copy from pinned memory does not wait for the kernels queued before it.
        return {name: tensor.pin_memory().to(self.target, non_blocking=True) for name, tensor in tensors.items()}

    def within_memory(self, evaluate: Callable[["Device"], Result]) -> Result:
        """Halves the evaluation batch until it fits."""
        try:
            return evaluate(self)
        except Exception as error:
            if not is_out_of_memory(error) or self.evaluation_batch == 1:
                raise
        return replace(self, evaluation_batch=self.evaluation_batch // 2).within_memory(evaluate)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """A random stream of its own, so that evaluating does not change how training goes on."""
        with torch.random.fork_rng(devices=[self.target] if self.is_gpu else []):
            torch.manual_seed(seed)
            yield

    def random_state(self) -> Tensor:
        return torch.cuda.get_rng_state() if self.is_gpu else torch.get_rng_state()

    def set_random_state(self, state: Tensor) -> None:
        if self.is_gpu:
            torch.cuda.set_rng_state(state)
        else:
            torch.set_rng_state(state)
