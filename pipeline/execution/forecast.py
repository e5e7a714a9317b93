"""Forecasts the time and disk that a phase will take, from a rehearsal of it."""

import time
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path

from pipeline.engine.rehearsal import Rehearsed, size_of
from pipeline.plan.parents import by_role, models_needed
from pipeline.plan.planning import Plan
from pipeline.scheduling.costs import CostModel
from pipeline.scheduling.rules import can_pause, may_fill_time, rungs_of, scheduler_for
from search_spaces.schema import Phase, Range, origins
from trainables.core.settings import StageConfig

RACERS_A_WORKER = 3
"""About so many trials reach the first rung of a race on each worker but the baseline's."""


@dataclass(frozen=True)
class Cost:
    """The forecast for one phase: the time of a whole trial and of the phase, its disk and its trials."""

    trial_seconds: float
    seconds: float
    bytes: float
    trials: int
    examples_in_time: int | None
    """The examples that a trial sees, if the trials train until the phase's time ends."""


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
    shares = sum(each.time_share for each in plan.search.phases.values())
    allowed = (plan.ends_at - time.time()) * phase.time_share / shares if plan.ends_at else None
    rungs = rungs_of(phase, config, dev)
    costs = CostModel.from_rehearsal(timing, rehearsed.evaluated, config, rungs, dev)
    scheduler = scheduler_for(phase, rungs, config.examples, can_pause(phase))

    def seconds(trials: int) -> float:
        return costs.phase_seconds(scheduler.entering(trials, at_once), at_once)

    trials = phase.most_trials
    in_time = rehearsed.examples_filling(allowed, config, dev) if allowed and may_fill_time(phase) else None
    if in_time:
        trials = min(trials, 1 + RACERS_A_WORKER * (at_once - 1))
    elif phase.trials == "auto" and allowed:
        trials = max(1, bisect_right(range(1, trials + 1), allowed, key=seconds))
    kept = min(trials, models_needed(plan.search, name) + 1) * size_of(rehearsed.model.parent)
    paused = scheduler.entering(trials, at_once)[1] if scheduler.pauses else 0
    sizes = phase.space.get("vocab_size", [None])
    caches = (trials if isinstance(sizes, Range) else min(trials, len(sizes))) * rehearsed.cache_bytes
    disk = kept + (at_once + paused) * timing.checkpoint_bytes + caches
    whole, in_all = (allowed, allowed) if allowed and in_time else (costs.seconds_from(0), seconds(trials))
    return Cost(whole, in_all, disk, trials, in_time)
