"""The time and disk that a search will take, from a rehearsal of each phase."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.engine.estimate import expected_examples, survival_chance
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


def rehearsal_inputs(plan: Plan, phase: Phase, models: dict[str, Path]) -> dict[str, Path] | None:
    found: list[tuple[str, Path]] = []
    for role, origin in origins(phase):
        if origin.run:
            found += [(role, parent.model) for parent in plan.in_other_runs[origin]]
        elif origin.phase in models:
            found += [(role, models[origin.phase])] * min(origin.best, plan.search.phases[origin.phase].trials)
        else:
            return None
    return by_role(phase, found)


def phase_cost(plan: Plan, name: str, config: StageConfig, rehearsed: Rehearsed, at_once: int) -> Cost:
    phase, timing, dev = plan.search.phases[name], rehearsed.timing, plan.run.record.data_counts["dev"]["questions"]
    unit = timing.evaluation_seconds / rehearsed.config.evaluation_cost(rehearsed.dev_questions)
    rungs, at_rung, example, ending = phase.rungs(config.examples), 0.0, timing.example_seconds, 0.0
    if isinstance(config, TrainingConfig):
        at_rung = unit * config.evaluation_cost(min(dev, config.rung_questions))
        example += at_rung / config.evaluate_every if config.evaluate_every else 0
        ending = at_rung if config.keep_best else 0
    ending += unit * config.evaluation_cost(dev)

    def trial(survival: float) -> float:
        training = example * expected_examples(0, rungs, config.examples, survival)
        return training + at_rung * sum(survival**n for n in range(len(rungs))) + ending * survival ** len(rungs)

    whole, pruned = trial(1), trial(survival_chance(phase.reduction, phase.trials))
    # The workers finish unevenly, by about half a trial.
    seconds = max(whole, (whole + (phase.trials - 1) * pruned + (at_once - 1) * whole / 2) / at_once)
    kept = min(phase.trials, models_needed(plan.search, name) + 1) * size_of(rehearsed.model.parent)
    sizes = phase.space.get("vocab_size", [None])
    vocabularies = phase.trials if isinstance(sizes, Range) else min(phase.trials, len(sizes))
    return Cost(whole, seconds, kept + at_once * timing.checkpoint_bytes + vocabularies * rehearsed.cache_bytes)
