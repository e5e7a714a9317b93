"""A trial that does nothing but report, so that all of a search's time is overhead."""

import time
from collections.abc import Iterator
from pathlib import Path

from trainables.extending import Report, Stage, StageConfig, TrialContext


def idle_metrics(quality: float) -> dict[str, float]:
    return {"f1": 60 + quality, "em": 50 + quality, "avna": 70 + quality, "f1_area": quality, "abstain_f1": 50}


def note_start(log: str) -> None:
    with Path(log).open("a") as file:
        print(time.time(), file=file)


class IdleConfig(StageConfig):
    quality: float = 0.5
    log: str = ""


class Idle(Stage[IdleConfig]):
    config_type = IdleConfig
    version = 1

    def run(self, config: IdleConfig, trial: TrialContext) -> Iterator[Report]:
        note_start(config.log)
        for examples in range(1, config.examples):
            yield Report("progress", examples, idle_metrics(config.quality))
        trial.folder.model.mkdir(parents=True, exist_ok=True)
        yield Report("complete", config.examples, idle_metrics(config.quality))
