"""The time and disk that a search will take, from a rehearsal of each phase."""

import time
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path

from pipeline.execution.rehearsal import Rehearsed, size_of
from pipeline.plan.parents import by_role, models_needed
from pipeline.plan.planning import Plan
from pipeline.scheduling.costs import CostModel
from pipeline.scheduling.promotion import can_pause, rungs_of, scheduler_for
from search_spaces.inputs import origins
from search_spaces.schema import Phase, Range
from trainables.core.settings import StageConfig


@dataclass(frozen=True)
class Cost:
    """The forecast for one phase: the time of a whole trial and of the phase, its disk and its trials."""

    trial_seconds: float
    seconds: float
    bytes: float
    trials: int


def rehearsal_inputs(plan: Plan, phase: Phase, models: dict[str, Path]) -> dict[str, Path] | None:
    """Returns a phase's inputs from the rehearsed `models`, or None if one of them was not rehearsed."""
    found: list[tuple[str, Path]] = []
    for role, origin in origins(phase):
        if origin.run:
            found += [(role, parent.model) for parent in plan.in_other_runs[origin]]
        elif origin.phase in models:
            found += [(role, models[origin.phase])] * min(origin.best, plan.search.phases[origin.phase].most_trials)
        else:
            return None
    return by_role(phase, found)


def phase_cost(plan: Plan, name: str, config: StageConfig, rehearsed: Rehearsed, at_once: int) -> Cost:
    """Forecasts a phase on `at_once` workers. With `--trials auto`, it has as many trials as fit its share of time."""
    phase, timing, dev = plan.search.phases[name], rehearsed.timing, plan.run.record.data_counts["dev"]["questions"]
    rungs, evaluated = rungs_of(phase, config, dev), rehearsed.config.evaluation_cost(rehearsed.dev_questions)
    costs = CostModel.from_rehearsal(timing, evaluated, config, rungs, dev)
    scheduler = scheduler_for(phase, rungs, config.examples, can_pause(phase))

    def seconds(trials: int) -> float:
        return costs.phase_seconds(scheduler.entering(trials, at_once), at_once)

    trials = phase.most_trials
    if phase.trials == "auto" and plan.ends_at:
        shares = sum(each.time_share for each in plan.search.phases.values())
        allowed = (plan.ends_at - time.time()) * phase.time_share / shares
        trials = max(1, bisect_right(range(1, trials + 1), allowed, key=seconds))
    kept = min(trials, models_needed(plan.search, name) + 1) * size_of(rehearsed.model.parent)
    paused = scheduler.entering(trials, at_once)[1] if scheduler.pauses else 0
    sizes = phase.space.get("vocab_size", [None])
    caches = (trials if isinstance(sizes, Range) else min(trials, len(sizes))) * rehearsed.cache_bytes
    disk = kept + (at_once + paused) * timing.checkpoint_bytes + caches
    return Cost(costs.seconds_from(0), seconds(trials), disk, trials)
