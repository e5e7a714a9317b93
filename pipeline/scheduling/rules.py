"""Gives a phase its pruning rule and its rungs."""

from collections.abc import Sequence

from pipeline.scheduling import race  # noqa: F401 (importing a rule's module enters the rule)
from pipeline.scheduling.costs import rung_evaluation_cost
from pipeline.scheduling.promotion import Promotion
from pipeline.scheduling.scheduler import SCHEDULERS, Scheduler, Stopping
from search_spaces.schema import Phase, Search
from trainables.core.errors import InputError, suggest
from trainables.core.settings import StageConfig
from trainables.core.stage import BUILT_IN, find_stage
from trainables.training.config import TRAINING_COST, TrainingConfig

TRAINING_PER_RUNG = 3
"""The training that leads to the first automatic rung costs at least this many times its evaluation."""


def check_pruners(search: Search) -> None:
    """Raises InputError if a phase names a pruning rule that does not exist."""
    for name, phase in search.phases.items():
        if phase.pruner not in SCHEDULERS:
            raise InputError(f"phase '{name}': unknown pruner '{phase.pruner}'. {suggest(phase.pruner, SCHEDULERS)}")


def can_pause(phase: Phase) -> bool:
    """Says whether a phase's trials pause at rungs. That takes a rule that pauses, and a stage that can resume."""
    return SCHEDULERS[phase.pruner].pauses and find_stage(phase.stage).resumes


def may_fill_time(phase: Phase) -> bool:
    """Says whether a phase's trials may train until its time ends. Only the built-in loop is known to end in time."""
    on_the_loop = phase.stage in BUILT_IN and issubclass(find_stage(phase.stage).config_type, TrainingConfig)
    return SCHEDULERS[phase.pruner].fills_time and on_the_loop


def rungs_of(phase: Phase, config: StageConfig, dev_questions: int) -> tuple[int, ...]:
    """Returns the examples at which a phase's trials are compared. Trials that can pause get earlier rungs."""
    if not can_pause(phase):
        return phase.rungs(config.examples)
    scored = min(dev_questions, getattr(config, "rung_questions", 0))
    rung_cost = rung_evaluation_cost(config, scored) / TRAINING_COST / config.examples
    return phase.rungs(config.examples, TRAINING_PER_RUNG * rung_cost)


def scheduler_for(
    phase: Phase, rungs: Sequence[int], examples: int, trials_can_pause: bool, fills_time: bool = False
) -> Scheduler:
    """Returns the rule that a phase names, or a plainer one if the trials do not fill the time or cannot pause."""
    rule = SCHEDULERS[phase.pruner]
    if rule.fills_time and not fills_time:
        rule = Promotion
    if rule.pauses and not (trials_can_pause and rungs):
        rule = Stopping
    return rule([rung / examples for rung in rungs], phase.reduction)
