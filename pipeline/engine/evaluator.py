"""Scores finished trials question by question, and knows what that costs in time."""

import gc
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from pipeline.engine.refit import check_borrowed_spans
from pipeline.formatting import duration
from pipeline.notices import warn
from pipeline.plan.planning import Plan
from pipeline.store.overlap import scored_on
from pipeline.store.trials import TrialRecord
from trainables.core.checksums import find_damage
from trainables.core.errors import Damaged
from trainables.core.hardware import granted_cores, release_freed_memory
from trainables.core.stage import find_stage
from trainables.datasets.dataset import ALL_LABELS, Dataset
from trainables.inference.answering import SplitScores, score_model, seconds_to_answer
from trainables.stages.base import AnsweringStage

Compute = Callable[[Callable[[], Any]], Any]
"""Runs a piece of work where the GPUs are."""

CORE_SECONDS_A_QUESTION = 0.15
"""What an encoder of RoBERTa-base's size takes on a CPU. It stands in until a model of the run has been timed."""
SAFETY = 1.2
MOST_SHARE_OF_SCORING = 0.6


class Evaluator:
    """Scores the finished trials of one run on dev and test, each with the threshold that it has from dev."""

    def __init__(self, plan: Plan, compute: Compute) -> None:
        self._plan, self._compute, self._cache = plan, compute, plan.run.storage / "cache"
        self._scores: dict[tuple[str, str], SplitScores] = {}
        self._has_model: dict[str, bool] = {}
        self.split = cache(plan.dataset.split)
        self.held_out = "test" if plan.run.record.has_test else "dev"
        """The split that the verdict goes by."""
        self._seconds_a_model = self._guess_seconds()

    def scores(self, trial: TrialRecord, split: str) -> SplitScores:
        """Returns a trial's scores on a split, which are worked out once."""
        if (trial.key, split) not in self._scores:
            if split != "test":
                check_borrowed_spans(self._plan.run, trial)
            work = partial(score_model, self._model(trial), self._plan.dataset, split, self._cache)
            self._scores[trial.key, split] = work() if self._has_spans(trial, split) else self._compute(work)
            if split == ALL_LABELS:
                _leave_memory_to_workers()
        return self._scores[trial.key, split]

    def test_metrics(self, trial: TrialRecord) -> dict[str, float] | None:
        """Returns a trial's metrics on test, or None for a model that answers no questions."""
        if answers_questions(trial.phase.stage):
            return self.scores(trial, "test").metrics
        return self._compute(
            partial(find_stage(trial.phase.stage).score, self._model(trial), self._plan.dataset, "test")
        )

    def time_untrained(self, best: TrialRecord, trials: Sequence[TrialRecord]) -> None:
        """Lets the best untrained reader answer test now, as the verdict will need, to learn what that takes."""
        if self.held_out == "test":
            seconds = self._compute(partial(_time, self._model(best), self._plan.dataset, self._cache))
            # Training may go on from a slower reader than this one.
            slowest = max(trial.seconds for trial in trials if trial.state == "complete")
            self._seconds_a_model = seconds * slowest / best.seconds
        self._warn_of_little_time(best)

    def seconds_for(self, models: int) -> float:
        """Returns how long this many more models will take on test."""
        return SAFETY * models * self._seconds_a_model

    def has_model(self, trial: TrialRecord) -> bool:
        """Says whether a trial can take part in a comparison. It warns, once, of a model that is there but damaged."""
        if trial.key not in self._has_model:
            model = self._plan.run.trial_folder(trial.phase.study, trial.number).model
            try:
                self._has_model[trial.key] = model.is_dir() and bool(self._model(trial))
            except Damaged as error:
                warn(f"{trial.name} is left out of the ensemble and the runner-up's score. {error}")
                self._has_model[trial.key] = False
        return self._has_model[trial.key]

    def _has_spans(self, trial: TrialRecord, split: str) -> bool:
        """Says whether the trial's saved spans are of this split and whole, so that no model has to run."""
        folder = self._plan.run.trial_folder(trial.phase.study, trial.number)
        is_saved = split == scored_on(self._plan.run, trial) and folder.dev_spans.exists()
        return is_saved and not find_damage(folder, folder.dev_spans)

    def _warn_of_little_time(self, reader: TrialRecord) -> None:
        """Warns if scoring will take all the time. A trial scores dev as the reader did, and then two answer test."""
        plan, needed = self._plan, reader.seconds + self.seconds_for(1 if self._plan.defaults_only else 2)
        has_to_train = not plan.search.phases.keys() <= plan.run.record.studies.keys()
        if has_to_train and plan.ends_at and needed > (left := max(0.0, plan.ends_at - time.time())):
            warn(
                f"scoring dev and test will take about {duration(needed)} more, and --hours leaves "
                f"{duration(left)}, so training will be very short. Start again under another --name, with more "
                "--hours or a lower --set passages or max_questions."
            )

    def _guess_seconds(self) -> float:
        record, last = self._plan.run.record, find_stage(list(self._plan.search.phases.values())[-1].stage)
        is_slow = record.definition.scale == "cpu" and last.is_pretrained and not last.is_untrained
        if not (is_slow and record.has_test):
            return 0.0
        return CORE_SECONDS_A_QUESTION * record.data_counts["test"]["questions"] / granted_cores()

    def _model(self, trial: TrialRecord) -> Path:
        return self._plan.run.existing_model(trial.phase.study, trial.number)


def warn_of_short_training(trial: TrialRecord) -> None:
    """Warns if a trial that was to train until the time ended had to spend most of it on scoring dev."""
    scoring = trial.entries[-1].report.seconds
    if scoring > MOST_SHARE_OF_SCORING * trial.seconds:
        warn(
            f"scoring took {duration(scoring)} of {trial.name}'s {duration(trial.seconds)}, so its training was short. "
            "Start again under another --name, with more --hours or a lower --set max_questions."
        )


def answers_questions(stage: str) -> bool:
    """Says whether a stage's models are in our own format and answer questions, so that they can be compared."""
    return isinstance(find_stage(stage), AnsweringStage)


def _time(model: Path, dataset: Dataset, cache: Path) -> float:
    seconds = seconds_to_answer(model, dataset.split("test"), cache)
    _leave_memory_to_workers()
    return seconds


def _leave_memory_to_workers() -> None:
    """Gives back the memory of a model that was scored before the trials."""
    gc.collect()
    release_freed_memory()
