"""The time and disk that a search will take, from a rehearsal of each phase."""

import time
from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from pipeline.engine.estimate import survival_chance
from pipeline.engine.promotion import quota_after
from pipeline.engine.scheduler import promotes, rungs_of
from pipeline.execution.rehearsal import Rehearsed, size_of
from pipeline.plan.parents import by_role, models_needed
from pipeline.plan.planning import Plan
from search_spaces.inputs import origins
from search_spaces.schema import Phase, Range
from trainables.core.settings import StageConfig
from trainables.training.config import TrainingConfig


@dataclass(frozen=True)
class Cost:
    trial_seconds: float
    seconds: float
    bytes: float
    trials: int


def rehearsal_inputs(plan: Plan, phase: Phase, models: dict[str, Path]) -> dict[str, Path] | None:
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
    phase, timing, dev = plan.search.phases[name], rehearsed.timing, plan.run.record.data_counts["dev"]["questions"]
    unit = timing.evaluation_seconds / rehearsed.config.evaluation_cost(rehearsed.dev_questions)
    rungs, at_rung, example, ending = rungs_of(phase, config, dev), 0.0, timing.example_seconds, 0.0
    if isinstance(config, TrainingConfig):
        at_rung = unit * config.evaluation_cost(min(dev, config.rung_questions))
        example += at_rung / config.evaluate_every if config.evaluate_every else 0
        ending = at_rung if config.keep_best else 0
    ending += unit * config.evaluation_cost(dev)

    stops = (0, *rungs, config.examples)
    costs = [example * (end - start) + (at_rung if end in rungs else ending) for start, end in pairwise(stops)]
    whole = sum(costs)

    def seconds(trials: int) -> float:
        work = whole + sum(
            n * cost for n, cost in zip(_passing(phase, trials, len(rungs), at_once), costs, strict=True)
        )
        # The workers finish unevenly, by about half a trial.
        return max(whole, (work + (min(at_once, trials) - 1) * whole / 2) / at_once)

    trials = phase.most_trials
    if phase.trials == "auto" and plan.ends_at:
        shares = sum(each.time_share for each in plan.search.phases.values())
        allowed = (plan.ends_at - time.time()) * phase.time_share / shares
        trials = max(1, bisect_right(range(1, trials + 1), allowed, key=seconds))
    kept = min(trials, models_needed(plan.search, name) + 1) * size_of(rehearsed.model.parent)
    paused = _passing(phase, trials, len(rungs), at_once)[1] if rungs and promotes(phase) else 0
    sizes = phase.space.get("vocab_size", [None])
    caches = (trials if isinstance(sizes, Range) else min(trials, len(sizes))) * rehearsed.cache_bytes
    return Cost(whole, seconds(trials), kept + (at_once + paused) * timing.checkpoint_bytes + caches, trials)


def _passing(phase: Phase, trials: int, rungs: int, workers: int) -> list[float]:
    """How many trials besides trial 0 start, and then pass each rung."""
    counts = [float(trials - 1)]
    for _ in range(rungs):
        if promotes(phase):
            counts.append(min(counts[-1], quota_after(int(counts[-1]), phase.reduction, workers - 1)))
        else:
            counts.append(counts[-1] * survival_chance(phase.reduction, trials))
    return counts
