"""What a user should hear about their data and their models before a run spends its time on it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.formatting import counted
from pipeline.plan.parents import starts_named
from pipeline.plan.planning import Plan
from pipeline.plan.starts import notes_on_starts
from pipeline.store.overlap import find_start, questions_trained_on
from search_spaces.loading import load_search
from search_spaces.schema import Phase
from trainables.batching.config import WindowConfig
from trainables.core.settings import Part
from trainables.core.stage import BUILT_IN, find_stage
from trainables.datasets.examples import Split
from trainables.tokenization.config import TokenizerConfig
from trainables.training.config import TrainingConfig

if TYPE_CHECKING:
    from trainables.batching.label_audit import LabelAudit
    from trainables.tokenization.tokens import AnyTokenizer

FEWEST_TO_LEARN_FROM = 10_000
FEWEST_TO_JUDGE_BY = 200
USUAL_SPREAD = 30.0
"""An assumed standard deviation, in F1 points, of two models' difference on one question."""
NORMAL_95 = 1.96

DEFAULT_SEARCH = "transformer"

Learn = Callable[[list[str], list[str]], "AnyTokenizer"]


def advice(plan: Plan) -> Iterator[str]:
    """Yields notes on settings without effect, lost answers, overlap with other runs, and small splits."""
    record = plan.run.record
    if "test" in record.data_counts and not record.has_test:
        yield "note: no test question has an answer, so the answers count as withheld and the verdict goes by dev."
    if not record.studies:  # A run that goes on has already shown these notes.
        yield from notes_on_starts(plan.search, plan.resources, plan.in_other_runs)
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
    return trains and not stage.is_pretrained and not phase.config.get("model")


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
    for origin in dict.fromkeys(starts_named(plan.search)):
        if (start := find_start(plan.run, origin)) is None:
            continue
        other, trial = start
        for split in held_out:
            if seen := questions_trained_on(other, plan.dataset.split(split), trial):
                yield (
                    f"note: run '{other.name}' trained on the contexts of {counted(seen, f'{split} question')} here, "
                    "so a model that starts from it may score lower on new texts."
                )


def label_notes(plan: Plan) -> list[str]:
    """Says which training answers the tokens and windows would cut or lose.

    The notes are for trial 0 of the last phase that reads windows, so a stage of the user's own gets none.
    """
    from trainables.batching.label_audit import preview_labels

    phases = list(plan.search.phases.values())
    while phases and not issubclass(find_stage(phases[-1].stage).config_type, WindowConfig):
        phases.pop()
    learn = next((each for phase in reversed(phases) for each in _tokenizers(phase, plan)), None)
    if learn is None:
        return []
    return preview_labels(plan.dataset.split("train"), learn, _part(WindowConfig, phases[-1].config))[1]


def audit_with_defaults(train: Split) -> tuple["LabelAudit", list[str]]:
    """Audits the training answers as `train transformer` would read them on a CPU."""
    from trainables.batching.label_audit import preview_labels

    (phase,) = load_search(DEFAULT_SEARCH, "cpu").phases.values()
    return preview_labels(train, _learning(phase.config), _part(WindowConfig, phase.config))


def _tokenizers(phase: Phase, plan: Plan) -> Iterator[Learn]:
    """Yields a way to get each tokenizer that the phase may use, the likeliest first."""
    from trainables.batching.corpus import load_tokenizer
    from trainables.tokenization.tokens import TOKENIZER_RECORD

    def saved(folders: Iterable[Path]) -> Iterator[Learn]:
        for folder in (each for each in folders if (each / TOKENIZER_RECORD).exists()):
            tokenizer = load_tokenizer(folder, phase.config.get("segmentation"))
            yield partial(lambda known, *_: known, tokenizer)

    yield from saved(plan.resources.of_trial(phase.stage, phase.config).values())
    if issubclass(find_stage(phase.stage).config_type, TokenizerConfig):
        yield _learning(phase.config)
    if phase is next(iter(plan.search.phases.values())):
        yield from saved(parent.model for parents in plan.in_other_runs.values() for parent in parents)


def _learning(config: Mapping[str, Any]) -> Learn:
    """Returns the function that learns this config's tokenizer from the training text."""
    from trainables.tokenization.tokenizers import Tokenizer, WordTokenizer

    return partial(WordTokenizer.learn if config.get("vectors") else Tokenizer.learn, _part(TokenizerConfig, config))


def _part(kind: type[Part], config: Mapping[str, Any]) -> Part:
    return kind(**{key: config[key] for key in kind.model_fields if key in config})
