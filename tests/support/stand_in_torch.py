"""Gives torch's answers about GPUs, in its own words. STAND_IN_GPUS lists the cards, as in "H100,V100"."""

import os
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

CARDS = {"H100": ("NVIDIA H100", (9, 0)), "T4": ("Tesla T4", (7, 5)), "V100": ("Tesla V100", (7, 0))}
CARDS |= {"future": ("NVIDIA X1", (14, 0)), "busy": CARDS["H100"], "old-driver": CARDS["H100"]}

_node = os.environ.get("RAY_CLOUD_INSTANCE_ID", "")[-2:]
_cards = os.environ.get(f"STAND_IN_GPUS_ON_{_node}", os.environ.get("STAND_IN_GPUS", "")).split(",")
_current = [0]
__version__ = "2.13.0+cpu" if _cards == ["cpu-build"] else "2.13.0+cu130"
version = SimpleNamespace(cuda=None if _cards == ["cpu-build"] else "13.0")


def stand_in(folder, cards):
    """The environment of a process that is to find these cards."""
    from tests.support.helpers import ROOT, STARTUP

    (folder := folder / "stand-in").mkdir(exist_ok=True)
    shutil.copy(__file__, folder / "torch.py")
    (folder / "nvidia-smi").touch(mode=0o755)
    path = os.pathsep.join(map(str, [folder, ROOT, STARTUP]))
    return {"STAND_IN_GPUS": cards, "PYTHONPATH": path, "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def _name(index):
    if _cards[index] == "old-driver":
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020). Please update it.")
    return CARDS[_cards[index]][0]


def _device(index):
    _current[0] = index
    return nullcontext()


class _Ones:
    def __matmul__(self, other):
        return SimpleNamespace(sum=lambda: SimpleNamespace(item=lambda: 512))


def ones(*_shape, device):
    card = _cards[int(device.partition(":")[2])]
    if card in ("V100", "future"):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for it.")
    if card == "busy":
        raise RuntimeError("CUDA error: out of memory")
    return _Ones()


def set_num_threads(count):
    pass


def _count():
    has_fallen_off = "STAND_IN_FALLS_OFF" in os.environ and "RAY_JOB_ID" in os.environ
    return 0 if has_fallen_off or _cards == ["mismatch"] else len(_cards)


def _init():
    raise RuntimeError("Error 803: system has unsupported display driver / cuda driver combination")


cuda = SimpleNamespace(
    device_count=_count,
    init=_init,
    device=_device,
    get_device_name=_name,
    get_device_capability=lambda index: CARDS[_cards[index]][1],
    get_arch_list=lambda: ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"],
    is_bf16_supported=lambda including_emulation: CARDS[_cards[_current[0]]][1] >= (8, 0),
    empty_cache=lambda: None,
)
