"""What a user should hear about their data before a run spends its time on it."""

import math
from collections.abc import Iterator

from pipeline.formatting import counted
from pipeline.plan.label_notes import label_notes
from pipeline.plan.parents import starts_named
from pipeline.plan.planning import Plan
from pipeline.store.overlap import questions_trained_on
from search_spaces.schema import Phase
from trainables.core.registry import BUILT_IN, find_stage
from trainables.training.config import TrainingConfig

FEWEST_TO_LEARN_FROM = 10_000
FEWEST_TO_JUDGE_BY = 200
USUAL_SPREAD = 30.0
"""An assumed standard deviation, in F1 points, of two models' difference on one question."""
NORMAL_95 = 1.96


def advice(plan: Plan) -> Iterator[str]:
    """Yields notes on the plan's data: answers that training will lose, overlap with other runs, and small splits."""
    record = plan.run.record
    if "test" in record.data_counts and not record.has_test:
        yield "note: no test question has an answer, so the answers count as withheld and the verdict goes by dev."
    if not record.studies:  # A run that goes on has already shown these notes.
        yield from label_notes(plan)
    yield from _on_overlap(plan)
    if not record.is_sample and record.definition.scale != "smoke":
        yield from _on_little_training_data(plan)
        yield from _on_small_splits(plan)


def _on_little_training_data(plan: Plan) -> Iterator[str]:
    questions, phases = plan.run.record.data_counts["train"]["questions"], plan.search.phases.values()
    learns_alone = all(map(_has_no_trained_start, phases))
    is_little = questions < FEWEST_TO_LEARN_FROM and questions != plan.search.max_questions
    if learns_alone and is_little and not plan.in_other_runs:
        yield (
            f"note: this search starts from random weights, and {counted(questions, 'training question')} can teach "
            "those little. `spantune search adapt` starts from a trained reader, and shows what your questions add."
        )


def _has_no_trained_start(phase: Phase) -> bool:
    """Tells whether the phase trains one of Spantune's own networks, and names no weights to start from."""
    stage = find_stage(phase.stage)
    trains = phase.stage in BUILT_IN and issubclass(stage.config_type, TrainingConfig)
    return trains and getattr(stage, "family", "") != "hub" and not phase.config.get("model")


def _on_small_splits(plan: Plan) -> Iterator[str]:
    record = plan.run.record
    purposes = {"dev": "tell close trials apart"} | ({"test": "show a modest gain"} if record.has_test else {})
    for name, purpose in purposes.items():
        if (questions := record.data_counts[name]["questions"]) < FEWEST_TO_JUDGE_BY:
            width = 2 * NORMAL_95 * USUAL_SPREAD / math.sqrt(questions)
            yield (
                f"note: {name} has {counted(questions, 'question')}, too few to {purpose}: expect a 95% interval "
                f"about {min(width, 100):.0f} F1 points wide."
            )


def _on_overlap(plan: Plan) -> Iterator[str]:
    record = plan.run.record
    held_out = ["dev", "test"] if record.has_test else ["dev"]
    for name in dict.fromkeys(str(origin.run) for origin in starts_named(plan.search)):
        if (other := plan.run.home.open_run(name)) is None:
            continue
        for split in held_out:
            if seen := questions_trained_on(other, plan.dataset.split(split)):
                yield (
                    f"note: run '{name}' trained on the contexts of {counted(seen, f'{split} question')} here, "
                    "so a model that starts from it may score lower on new texts."
                )
