"""What this machine offers to trials."""

import shutil
from pathlib import Path


def count_gpus() -> int:
    if not (shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()):
        return 0  # spares the import of torch
    import torch

    return torch.cuda.device_count()
