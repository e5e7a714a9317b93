"""What this machine offers to trials, and how much memory a trial takes."""

import os
import sys
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from pipeline.notices import warn
from search_spaces.schema import Phase, Search
from trainables.core.errors import InputError
from trainables.core.hardware import Hardware, find_hardware, granted_cores, granted_memory
from trainables.core.stage import find_stage

if TYPE_CHECKING:
    from pipeline.plan.planning import Plan

VISIBLE = "CUDA_VISIBLE_DEVICES"

GB = 10**9
DRIVER_BYTES = 2.5 * GB
"""The memory kept back for Ray, MLflow and the driver, which also loads the winner to score it."""
SMALL_TRIAL_BYTES, PRETRAINED_TRIAL_BYTES = 1 * GB, 2.5 * GB
BYTES_BESIDE_WEIGHTS, COPIES_OF_WEIGHTS = 0.5 * GB, 4
"""Training holds the weights, their gradients and Adam's two moments."""


class Sharing(NamedTuple):
    """How many of a phase's trials run at once, and the cores that each gets."""

    at_once: int
    cpus: int


def one_at_a_time(_phase: Phase, _trial_bytes: float) -> Sharing:
    """Returns the sharing of trials that run in this process."""
    return Sharing(1, granted_cores())


def check_can_search() -> None:
    """Raises on Windows, where trials cannot run: stopping them takes signals that it lacks."""
    if sys.platform == "win32":
        raise InputError(
            "searching and training need Linux or macOS, and this is Windows. Use WSL 2 or a Linux container. "
            "`predict`, `evaluate` and `serve` work here."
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


@cache
def memory_for_trials() -> int:
    """Returns the bytes that this machine has for trials, which is always enough for one.

    The figure is read once, before any worker has taken its share.
    """
    return int(max(SMALL_TRIAL_BYTES, granted_memory() - DRIVER_BYTES))


def trial_memory(plan: "Plan", phase: Phase) -> float:
    """Estimates the bytes that one trial takes. A pretrained encoder above base size takes more, by its weights."""
    if not find_stage(phase.stage).is_pretrained:
        return SMALL_TRIAL_BYTES
    parents = (parent.model for each in plan.in_other_runs.values() for parent in each)
    models = [*plan.resources.folders.values(), *parents]
    weights = max((sum(file.stat().st_size for file in model.glob("*.safetensors")) for model in models), default=0)
    return max(PRETRAINED_TRIAL_BYTES, BYTES_BESIDE_WEIGHTS + COPIES_OF_WEIGHTS * weights)


def trials_that_fit(memory: float, trial_bytes: float) -> int:
    """Counts the trials that can run at once. One always can, as its batches shrink when memory runs out."""
    return max(1, int(memory // trial_bytes))
