"""How much memory a phase's trials take, and how much this machine has for them."""

from functools import cache
from typing import TYPE_CHECKING

from search_spaces.schema import Phase
from trainables.core.memory import granted_memory
from trainables.core.registry import find_stage

if TYPE_CHECKING:
    from pipeline.plan.planning import Plan

GB = 10**9
DRIVER_BYTES = 2.5 * GB
"""The memory kept back for Ray, MLflow and the driver, which also loads the winner to score it."""
SMALL_TRIAL_BYTES, PRETRAINED_TRIAL_BYTES = 1 * GB, 2.5 * GB
BYTES_BESIDE_WEIGHTS, COPIES_OF_WEIGHTS = 0.5 * GB, 4
"""Training holds the weights, their gradients and Adam's two moments."""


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
