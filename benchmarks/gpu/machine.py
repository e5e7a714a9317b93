"""Chooses what the steps run on: one GPU that works, or the CPU in a rehearsal."""

import os
from pathlib import Path
from typing import NamedTuple

from benchmarks.table import cpu_description
from pipeline.plan.machine import VISIBLE, check_can_search, this_machine
from trainables.core.errors import InputError

ROOT = Path(__file__).resolve().parents[2]


class Machine(NamedTuple):
    """The chosen device, with the environment in which a step sees no other."""

    gpu: str | None
    description: str
    environment: dict[str, str]


def choose_machine(rehearsal: bool) -> Machine:
    """Returns the first GPU that works, and raises if none does. A rehearsal gets the CPU."""
    check_can_search()
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    # Unbuffered, so that the log of a step that hangs shows where.
    environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
    if rehearsal:
        return Machine(None, f"CPU, {cpu_description()}", environment | {VISIBLE: "", "OMP_NUM_THREADS": "1"})
    hardware, visible = this_machine(), os.environ.get(VISIBLE)
    if not hardware.working_gpus:
        cause = f"{VISIBLE} hides them all." if visible in ("", "-1") else hardware.gpu_faults
        raise InputError(f"this machine has no working GPU: {cause} --rehearse runs every step small on the CPU.")
    gpu = hardware.working_gpus[0]
    index = hardware.gpus.index(gpu)
    only = visible.split(",")[index] if visible else str(index)
    return Machine(gpu.name, f"{gpu.name}, {gpu.precision}, {cpu_description()}", environment | {VISIBLE: only})
