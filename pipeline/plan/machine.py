"""What this machine offers to trials."""

import os
import platform
from functools import cache

from pipeline.notices import warn
from search_spaces.schema import Search
from trainables.core.errors import InputError
from trainables.core.hardware import Hardware, find_hardware

VISIBLE = "CUDA_VISIBLE_DEVICES"


def check_linux() -> None:
    """Raises unless this is Linux, the only system on which trials run."""
    if (system := platform.system()) != "Linux":
        raise InputError(
            f"searching and training run on Linux only, and this is {'macOS' if system == 'Darwin' else system}. "
            "Use a Linux container, or send the search to a cluster with `spantune cluster submit`."
        )


@cache
def this_machine() -> Hardware:
    """Returns this machine's hardware, which is probed once."""
    return find_hardware(with_gpus=os.environ.get(VISIBLE) not in ("", "-1"))


def count_gpus() -> int:
    """Counts this machine's working GPUs."""
    return len(this_machine().working_gpus)


def leave_out_failing_gpus(search: Search, scale: str) -> None:
    """Hides the GPUs that do not work from the trials, with a warning.

    Raises if the search is meant for GPUs and none of them works, as it would take days on the CPU.
    """
    machine = this_machine()
    if len(machine.working_gpus) == len(machine.gpus) and not machine.why_no_gpus:
        return
    asked = [phase.gpus_per_trial for phase in search.phases.values()]
    if machine.all_gpus_fail and (any(asked) or (scale in ("gpu", "paper") and None in asked)):
        raise InputError(f"no GPU of this machine can be used: {machine.gpu_faults} Or pass --scale cpu.")
    if any(count != 0 for count in asked):
        used = f"{len(machine.working_gpus)} of the {len(machine.gpus)} GPUs" if machine.working_gpus else "the CPU"
        warn(f"trials use only {used}, because {machine.gpu_faults}")
    ids = os.environ.get(VISIBLE, ",".join(map(str, range(len(machine.gpus))))).split(",")
    os.environ[VISIBLE] = ",".join(each for each, gpu in zip(ids, machine.gpus, strict=False) if not gpu.fault)
