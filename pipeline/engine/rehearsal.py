"""Times a few real steps of a stage, for a dry run and for a phase whose trials are to fill its time."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pipeline.errors import SearchFailed
from pipeline.plan.planning import Plan
from pipeline.scheduling.costs import examples_in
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


@dataclass(frozen=True)
class Rehearsed:
    """The timing of a short trial, with the settings that it had and the model that it saved."""

    timing: Timing
    config: StageConfig
    dev_questions: int
    model: Path
    cache_bytes: float
    """The size of what it cached, scaled up to the whole data set."""

    @property
    def evaluated(self) -> int:
        """The work of its one evaluation, in questions that are only scored."""
        return self.config.evaluation_cost(self.dev_questions)

    def examples_filling(self, seconds: float, config: StageConfig, dev_questions: int) -> int | None:
        """Returns how many examples a whole trial would see in this time, or None if it would end sooner."""
        if not self.timing.example_seconds:
            return None
        scoring = self.timing.evaluation_seconds * config.evaluation_cost(dev_questions) / self.evaluated
        examples = examples_in(seconds, self.timing, scoring)
        return examples if examples <= config.examples else None


class Rehearsal:
    """Times short trials on a cut of the data, in a folder that the caller removes."""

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
            return once(config, MOST_DEV_QUESTIONS // 5, warm_up=True)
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
        for _ in range(1 + warm_up):
            timing = self._compute(partial(time_job, job, threads))
        if timing.error:
            raise SearchFailed(f"a short trial of stage '{stage}' failed: {timing.error}")
        growth = _characters(self._train, self._dev) / _characters(self._cut_train, dev)
        cache_bytes = 0 if find_stage(stage).inputs else growth * size_of(folder / "cache")
        return Rehearsed(timing, config, len(dev.questions), trial_folder.model, cache_bytes)


def size_of(folder: Path) -> int:
    """Returns the bytes of all files below a folder."""
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _characters(*splits: Split) -> int:
    contexts = sum(len(context.text) for split in splits for context in split.contexts)
    return contexts + sum(len(question.text) for split in splits for question in split.questions)
