"""Forecasts the time and disk that a search will take, by timing a few real steps of each phase."""

import math
import tempfile
import time
from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pipeline.errors import SearchFailed
from pipeline.plan.parents import by_role, models_needed
from pipeline.plan.planning import Plan
from pipeline.scheduling.costs import SPARE_LENGTH, CostModel
from pipeline.scheduling.rules import can_pause, may_fill_time, rungs_of, scheduler_for
from search_spaces.schema import Phase, Range, origins
from trainables.core.job import Job, Timing, time_job
from trainables.core.settings import StageConfig
from trainables.core.stage import TrialContext, TrialFolder, find_stage
from trainables.datasets.dataset import Dataset, write_splits
from trainables.datasets.examples import Split
from trainables.training.config import TrainingConfig

TRAIN_QUESTIONS, MOST_DEV_QUESTIONS = 2000, 1000
FEWEST_STEPS, MOST_STEPS = 10, 1000
FIRST_BATCH = 2
ENOUGH_SECONDS, TOO_MANY_SECONDS = 1.5, 40
MOST_PASSES = 3
RACERS_A_WORKER = 3
"""The usual number of trials that reach the first rung of a race on each worker but the baseline's."""


@dataclass(frozen=True)
class Rehearsed:
    """The timing of a short trial, with the settings that it had and the model that it saved."""

    timing: Timing
    config: StageConfig
    dev_questions: int
    model: Path
    cache_bytes: float
    """The size of what it cached, scaled up to the whole data set."""


class Rehearsal:
    """Times short trials on a cut of the data for a dry run, in a folder that the caller removes."""

    def __init__(self, plan: Plan, folder: Path, compute: Callable[[Callable[[], Timing]], Timing]) -> None:
        self._plan, self._folder, self._compute = plan, folder, compute
        self._train, self._dev = plan.dataset.split("train"), plan.dataset.split("dev")
        self._cut_train = self._train.cut(TRAIN_QUESTIONS)

    def run(self, stage: str, config: StageConfig, inputs: Mapping[str, Path], threads: int) -> Rehearsed:
        """Times a stage, with more or larger steps each time until the timing is long enough to trust.

        Tiny batches come first, as one real batch of a large model can take minutes on a CPU.
        """
        once = partial(self._once, stage, inputs, threads)
        if not isinstance(config, TrainingConfig):
            return once(config.for_rehearsal(), MOST_DEV_QUESTIONS // 5, warm_up=True)
        steps, batch = FEWEST_STEPS, min(FIRST_BATCH, config.batch_size)
        for _ in range(MOST_PASSES):
            rehearsed = once(config.shortened(steps, batch), min(steps * batch, MOST_DEV_QUESTIONS))
            step = rehearsed.timing.example_seconds * config.batch_size
            if batch < config.batch_size and step * FEWEST_STEPS < TOO_MANY_SECONDS:
                batch = config.batch_size
            elif step * steps < ENOUGH_SECONDS and steps < min(config.steps, MOST_STEPS):
                steps = min(config.steps, MOST_STEPS, round(2 * ENOUGH_SECONDS / max(step, 1e-6)))
            else:
                break
        return rehearsed

    def _once(
        self,
        stage: str,
        inputs: Mapping[str, Path],
        threads: int,
        config: StageConfig,
        questions: int,
        warm_up: bool = False,
    ) -> Rehearsed:
        folder, dev = Path(tempfile.mkdtemp(dir=self._folder)), self._dev.cut(questions)
        dataset, trial_folder = Dataset(folder / f"data-{folder.name}"), TrialFolder(folder / "trial")
        dataset.folder.mkdir()
        write_splits({"train": self._cut_train, "dev": dev}, dataset.folder)
        values = config.model_dump()
        rungs = (config.examples // 5,) if isinstance(config, TrainingConfig) else ()
        resources = self._plan.resources.of_trial(stage, values)
        job = Job(stage, values, TrialContext(dataset, folder / "cache", trial_folder, inputs, rungs, 0, resources))
        timing = self._compute(partial(_time_when_warm if warm_up else time_job, job, threads))
        if timing.error:
            raise SearchFailed(f"a short trial of stage '{stage}' failed: {timing.error}")
        growth = _characters(self._train, self._dev) / _characters(self._cut_train, dev)
        cache_bytes = 0 if find_stage(stage).inputs else growth * size_of(folder / "cache")
        return Rehearsed(timing, config, len(dev.questions), trial_folder.model, cache_bytes)


def _time_when_warm(job: Job, threads: int) -> Timing:
    """Times a job's second run. Both are one piece of work, as a worker on a GPU ends after each."""
    time_job(job, threads)
    return time_job(job, threads)


def size_of(folder: Path) -> int:
    """Returns the bytes of all files below a folder."""
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _characters(*splits: Split) -> int:
    contexts = sum(len(context.text) for split in splits for context in split.contexts)
    return contexts + sum(len(question.text) for split in splits for question in split.questions)


@dataclass(frozen=True)
class Cost:
    """The forecast for one phase: the time of a whole trial and of the phase, its disk and its trials."""

    trial_seconds: float
    seconds: float
    bytes: float
    trials: int
    fills_time: bool
    """Whether the best trials train until the phase's share of `--hours` ends."""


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

    # Scoring downloads leaves nearly all of its share to the phases after it.
    others = (each for each in plan.search.phases.values() if each is not phase)
    shares = phase.time_share + sum(each.time_share for each in others if not find_stage(each.stage).is_untrained)
    allowed = (plan.ends_at - time.time()) * phase.time_share / shares if plan.ends_at else math.inf
    trials, fills_time = phase.most_trials, may_fill_time(phase) and SPARE_LENGTH * costs.seconds_from(0) >= allowed
    if fills_time:
        trials = min(trials, 1 + (RACERS_A_WORKER if rungs else 1) * (at_once - 1))
    elif phase.trials == "auto":
        trials = max(1, bisect_right(range(1, trials + 1), allowed, key=seconds))
    kept = min(trials, models_needed(plan.search, name) + 1) * size_of(rehearsed.model.parent)
    paused = scheduler.entering(trials, at_once)[1] if scheduler.pauses else 0
    sizes = phase.space.get("vocab_size", [None])
    caches = (trials if isinstance(sizes, Range) else min(trials, len(sizes))) * rehearsed.cache_bytes
    disk = kept + (at_once + paused) * timing.checkpoint_bytes + caches
    takes_all = fills_time or (plan.ends_at and find_stage(phase.stage).works_until_deadline)
    whole, in_all = (allowed, allowed) if takes_all else (costs.seconds_from(0), seconds(trials))
    return Cost(whole, in_all, disk, trials, fills_time)
