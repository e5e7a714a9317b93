"""Refuses to build on another run's model that has learned this run's dev or test questions."""

from collections.abc import Iterator

from pipeline.formatting import counted
from pipeline.plan.starting_weights import starting_trial, starts_named
from pipeline.store.overlap import questions_learned
from pipeline.store.runs import Home, Run
from pipeline.store.trials import TrialRecord
from search_spaces.inputs import origins
from search_spaces.schema import Search
from trainables.core.errors import InputError
from trainables.datasets.dataset import Dataset

HARMLESS_SHARE = 0.01
"""Two large data sets may share a few questions, which cannot move a score by much."""


def check_for_leaks(search: Search, home: Home, dataset: Dataset) -> None:
    for other, trial in _taken_from_other_runs(search, home):
        for name in sorted(dataset.counts().keys() - {"train"}):
            split = dataset.split(name)
            if (learned := questions_learned(other, split, trial)) > HARMLESS_SHARE * len(split.questions):
                raise InputError(
                    f"run '{other.name}' trained {trial.name} on {counted(learned, f'{name} question')} of this data, "
                    "so its scores here would be of memorised answers. Hold out other questions, or train without it."
                )


def _taken_from_other_runs(search: Search, home: Home) -> Iterator[tuple[Run, TrialRecord]]:
    for origin in starts_named(search):
        other = home.find_run(origin.run)
        yield other, starting_trial(other, origin.phase)
    for origin in {origin for phase in search.phases.values() for _, origin in origins(phase) if origin.run}:
        other = home.find_run(origin.run)
        yield other, starting_trial(other, origin.phase or list(other.record.definition.phases)[-1])
