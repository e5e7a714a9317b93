"""The one Ray Tune trainable, which wraps any stage."""

from collections.abc import Generator
from typing import Any

import torch
from ray import tune

from trainables.job import Job
from trainables.reports import Report


class StageTrainable(tune.Trainable):
    """Each step is one report. The actor is reset between trials, so it keeps its imports and its data.

    Tune's checkpoints are not used: a stage keeps its own, and finds it again after any restart.
    """

    _reports: Generator[Report, None, None]

    def setup(self, config: dict[str, Any]) -> None:
        torch.set_num_threads(config["threads"])
        job: Job = config["job"]
        self._reports = job.run()

    def step(self) -> dict[str, Any]:
        # Never `done`: that would bypass the scheduler, which is where results are recorded.
        return {"report": next(self._reports)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self._reports.close()
        torch.cuda.empty_cache()
