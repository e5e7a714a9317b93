"""Finds a machine's cores, memory and working GPUs, and tunes its allocator. As a script, it prints `try_gpus`."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

CPU_INFO, OWN_CGROUPS, CGROUPS = Path("/proc/cpuinfo"), Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
"""Where Linux tells what psutil does not: the CPU's flags, and the limits of a container."""
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""The file that holds a memory limit, by the name of the hierarchy, which is empty in version 2 of cgroups."""

PROBE_SECONDS = 600
OLDEST_DRIVER = {"11": 450, "12": 525, "13": 580}
"""The oldest NVIDIA driver that works, by CUDA's major version."""
BF16_FLAGS = frozenset(() if sys.platform == "darwin" else ("avx512_bf16", "amx_bf16", "bf16"))
"""The CPU flags that announce bf16 instructions. The last is Arm's.

None counts on macOS, where torch is built without oneDNN, which has the fast kernels for bf16.
"""
CPU_BUILD = "is a CPU build. Install a CUDA build of it."
NO_DRIVER = "it has no NVIDIA driver. Install one, and a CUDA build of torch."
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
"""The numbers of two options of glibc's `mallopt`."""
LARGEST_HEAP_BLOCK, MOST_BYTES_KEPT = 2**25, 2**30
KERNELS_CACHED = 128


def granted_cores() -> int:
    """Counts the cores that this process may use, within `taskset`, Slurm, a cpuset or a container's quota."""
    from joblib import cpu_count  # It is slow to import.

    return int(cpu_count())


def granted_memory() -> int:
    """Returns the bytes that other programs leave free, within the limit of a container or of a Slurm job."""
    import psutil  # It is slow to import, and input errors must be quick.

    return min([psutil.virtual_memory().available, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Yields the limits of this process's group and all above it. A container sees its own group as the topmost."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, hierarchy, path = line.split(":", 2)
        if hierarchy in LIMIT_FILES:
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                file = CGROUPS / hierarchy / group / LIMIT_FILES[hierarchy]
                if file.exists() and (limit := file.read_text().strip()) != "max":
                    yield int(limit)


class Gpu(NamedTuple):
    """A GPU that the driver lists, with the precision that it trains in or else its fault."""

    name: str
    precision: str = ""
    fault: str = ""
    """Why no kernel ran on the GPU, and the remedy. It is empty for a GPU that works."""
    is_busy: bool = False
    """Whether the only fault is that another process holds the GPU."""


class Hardware(NamedTuple):
    """What one machine can compute on."""

    cpu_has_bf16: bool = False
    gpus: tuple[Gpu, ...] = ()
    why_no_gpus: str = ""
    """The reason why torch lists no GPU although there is a driver."""
    has_driver: bool = False

    @property
    def working_gpus(self) -> list[Gpu]:
        """The GPUs on which a kernel has run."""
        return [gpu for gpu in self.gpus if not gpu.fault]

    @property
    def all_gpus_fail(self) -> bool:
        """Whether the machine has GPUs and none works. A CPU build of torch counts as a choice, not as a fault."""
        has_fault = self.gpus or (self.why_no_gpus and not self.why_no_gpus.endswith(CPU_BUILD))
        return bool(has_fault) and not self.working_gpus

    @property
    def gpu_faults(self) -> str:
        """The sentences that tell the user why GPUs cannot be used here, and what to do."""
        if not self.has_driver:
            return NO_DRIVER
        faults = " ".join(dict.fromkeys(gpu.fault for gpu in self.gpus if gpu.fault))
        return faults or self.why_no_gpus or "the driver lists no more. See what nvidia-smi says."

    def devices(self, on_gpu: bool, cpu_bf16: bool) -> list[tuple[str, str]]:
        """Lists the name and the precision of each device that a trial of a built-in stage may compute on."""
        gpus = [(gpu.name, gpu.precision) for gpu in self.working_gpus] if on_gpu else []
        return gpus or [("CPU", "bf16" if cpu_bf16 and self.cpu_has_bf16 else "fp32")]


def find_hardware(with_gpus: bool = True, environment: Mapping[str, str] | None = None) -> Hardware:
    """Examines this machine.

    The GPUs are tried in a process of its own, so that this one neither imports torch nor keeps memory on them.
    """
    flags = CPU_INFO.read_text().split() if CPU_INFO.exists() else []
    plain = Hardware(bool(BF16_FLAGS.intersection(flags)), has_driver=has_driver())
    if not (with_gpus and plain.has_driver):
        return plain
    try:
        command = [sys.executable, "-P", __file__]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        return plain._replace(why_no_gpus="torch hangs when it tries the GPUs. See what nvidia-smi says.")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        return plain._replace(why_no_gpus=f"torch fails when it tries the GPUs ({cause}). Install it again.")
    gpus, why_none = json.loads(done.stdout.splitlines()[-1])
    return plain._replace(gpus=tuple(Gpu(*gpu) for gpu in gpus), why_no_gpus=why_none)


def has_driver() -> bool:
    """Tells whether an NVIDIA driver is installed, without importing torch."""
    return bool(shutil.which("nvidia-smi")) or Path("/dev/nvidiactl").exists()


def try_gpus() -> tuple[list[Gpu], str]:
    """Runs a small kernel on each GPU, in this process. Returns the GPUs, and the reason if there is none."""
    import torch

    if torch.version.cuda is None:
        return [], f"torch {torch.__version__} {CPU_BUILD}"
    with warnings.catch_warnings(action="ignore"):
        if gpus := [_try(torch, index) for index in range(torch.cuda.device_count())]:
            return gpus, ""
        cause = ""
        try:
            torch.cuda.init()
        except Exception as error:
            cause = f" ({_first_line(error)})"
    return [], f"torch finds none{cause}. See what nvidia-smi says; after an upgrade of the driver, restart."


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _try(torch: Any, index: int) -> Gpu:
    name = f"GPU {index}"
    try:
        name = torch.cuda.get_device_name(index)
        ones = torch.ones(8, 8, device=f"cuda:{index}")
        if (ones @ ones).sum().item() != 8**3:
            raise RuntimeError("a product of matrices is wrong")
        with torch.cuda.device(index):
            return Gpu(name, "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16")
    except Exception as error:
        cause = _first_line(error)
    build, cuda = f"torch {torch.__version__}", torch.version.cuda
    if any(words in cause for words in ("out of memory", "busy or unavailable", "ALLOC_FAILED")):
        return Gpu(name, fault=f"another process holds the {name} ({cause}). Free it.", is_busy=True)
    if any(words in cause for words in ("too old", "insufficient for CUDA")):
        oldest = OLDEST_DRIVER.get(cuda.partition(".")[0])
        driver = f"driver {oldest} or later" if oldest else "a newer driver"
        older_build = f", or PyTorch's CUDA 12.6 build (cu126), which needs driver {OLDEST_DRIVER['12']}"
        remedy = f"Install {driver}{older_build if cuda.startswith('13') else ''}."
        return Gpu(name, fault=f"the NVIDIA driver is too old for {build}, which is built for CUDA {cuda}. {remedy}")
    if "no kernel image" in cause:
        major, minor = torch.cuda.get_device_capability(index)
        built_for = [int(arch.partition("_")[2].rstrip("af")) for arch in torch.cuda.get_arch_list()]
        other = "an older CUDA, such as cu126" if 10 * major + minor < max(built_for, default=0) else "a newer CUDA"
        return Gpu(
            name, fault=f"{build} has no kernels for the {name} (sm_{major}{minor}). Install a build for {other}."
        )
    remedy = f"Check the driver with nvidia-smi, and that it supports CUDA {cuda}, which {build} is built for."
    return Gpu(name, fault=f"no kernel runs on the {name} ({cause}). {remedy}")


def reuse_freed_memory() -> None:
    """Has glibc keep what a step frees for the next step, which would otherwise fault every page in again."""
    if set_option := _glibc("mallopt"):
        set_option(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK)
        set_option(M_TRIM_THRESHOLD, MOST_BYTES_KEPT)


def cache_few_kernels() -> None:
    """Limits the caches of oneDNN and of torch's layer around it, which each read their limit when first used.

    They keep 1,024 kernels by default. For a network whose layers all differ in size, those take 1 GB in bf16.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, str(KERNELS_CACHED))


def release_freed_memory() -> None:
    """Hands freed pages back to the system. Batches of many shapes leave them scattered in glibc's heap."""
    if trim := _glibc("malloc_trim"):
        trim(0)


def _glibc(function: str) -> Any:
    """Returns one of glibc's functions, or None on a system with another C library."""
    return getattr(ctypes.CDLL(None), function, None) if sys.platform == "linux" else None


if __name__ == "__main__":
    sys.stdout.write(f"\n{json.dumps(try_gpus())}\n")
