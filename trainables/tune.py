"""The one Ray Tune trainable, which wraps any stage."""

import gc
import os
import sys
import time
from collections.abc import Generator
from functools import cached_property
from pathlib import Path
from typing import Any

from ray import cloudpickle, get_gpu_ids, tune

from trainables.core.hardware import Gpu, has_driver, try_gpus
from trainables.core.heartbeat import beating
from trainables.core.job import Job
from trainables.core.registry import look_for_stages_in
from trainables.core.reports import Report

SECONDS_BETWEEN_ASKING = 0.2
"""A worker has no job while its node is being checked."""


class StageTrainable(tune.Trainable):
    """Each step is one report. The actor is reset between trials, so it keeps its imports and its data.

    Tune's checkpoints are not used: a stage keeps its own, and finds it again after any restart.
    """

    _reports: Generator[Report, None, None] | None = None
    _gpu_is_broken = False

    def setup(self, config: dict[str, Any]) -> None:
        # torch takes seconds to import, so that is left to the stages that need it. It reads these when they do.
        os.environ.update(OMP_NUM_THREADS=str(config["threads"]), MKL_NUM_THREADS=str(config["threads"]))
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(config["threads"])
        _hide_others_gpus()

    def take(self, job: Job) -> None:
        self._reports, self._folder = job.run(), job.trial.folder

    def step(self) -> dict[str, Any]:
        if self._reports is None:
            time.sleep(SECONDS_BETWEEN_ASKING)
            return {"report": None}
        if self._gpu_is_broken:
            os._exit(1)  # Tune moves this trial to a fresh worker
        with beating(self._folder):
            if self._device.fault and not self._device.is_busy:
                return {"report": None, "unfit": f"gave a trial a GPU that does not work: {self._device.fault}"}
            report = next(self._reports)
        self._gpu_is_broken = "CUDA error" in report.error  # such an error lasts as long as the process
        # Never `done`: that would bypass the scheduler, which is where results are recorded.
        return {"report": report.computed_on(self._device.name)}

    @cached_property
    def _device(self) -> Gpu:
        """A GPU can fail after its node was checked, and torch would then quietly take the CPU."""
        if not (get_gpu_ids() and has_driver()):  # the node's check has warned of GPUs that are only logical
            return Gpu("CPU")
        gpus, why_none = try_gpus()
        return max(gpus, key=lambda gpu: bool(gpu.fault), default=Gpu("", fault=why_none))

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        if self._reports:
            self._reports.close()
            self._reports = None
        if not self._gpu_is_broken and (torch := sys.modules.get("torch")):
            gc.collect()  # a trainer is held in cycles, and with it the GPU's memory
            torch.cuda.empty_cache()


def run_pickled(work: bytes, stage_folder: Path | None) -> Any:
    """Work from the driver, which may name a user's stage: that must be importable before it is unpacked."""
    _hide_others_gpus()
    look_for_stages_in(stage_folder)
    return cloudpickle.loads(work)()


def _hide_others_gpus() -> None:
    """Ray shows all of a node's GPUs to a worker that asked for none."""
    if not get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
