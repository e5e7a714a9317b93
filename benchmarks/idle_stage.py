"""A stage that does nothing but report, so that all of a search's time is overhead."""

import time
from collections.abc import Iterator
from pathlib import Path

from trainables.extending import Report, Stage, StageConfig, TrialContext


class IdleConfig(StageConfig):
    """The settings of an idle trial, which makes one report for each of its `examples`."""

    quality: float = 0.5
    """The number from which the trial's scores are made up."""
    log: str = ""
    """The file to which each trial adds the time of its start."""


class Idle(Stage[IdleConfig]):
    """A stage that trains nothing."""

    config_type = IdleConfig
    version = 1

    def run(self, config: IdleConfig, trial: TrialContext) -> Iterator[Report]:
        """Notes the time of its start, and yields the same made-up scores in every report."""
        with Path(config.log).open("a") as file:
            print(time.time(), file=file)
        quality = config.quality
        metrics = {"f1": 60 + quality, "em": 50 + quality, "avna": 70 + quality, "f1_area": quality, "abstain_f1": 50}
        for examples in range(1, config.examples):
            yield Report("progress", examples, metrics)
        trial.folder.model.mkdir(parents=True, exist_ok=True)
        yield Report("complete", config.examples, metrics)
