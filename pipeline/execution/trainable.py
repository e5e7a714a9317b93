"""The code that Ray's workers run: the one Tune trainable, which wraps any stage. It needs no Optuna or MLflow."""

import gc
import importlib
import os
import sys
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

from ray import cloudpickle, get_gpu_ids, tune

from trainables.core.cache import collecting_repairs
from trainables.core.hardware import Gpu, has_driver, try_gpus
from trainables.core.heartbeat import beating
from trainables.core.job import Job
from trainables.core.reports import Report
from trainables.core.stage import BUILT_IN, TrialFolder, look_for_stages_in

SECONDS_BETWEEN_ASKING = 0.2
"""How long a step lasts on a worker that has no job, as while its node is being checked."""


class StageTrainable(tune.Trainable):
    """A Ray actor that runs one job at a time, and gives one report for each of Tune's steps.

    The actor is reset between trials, so it keeps its imports and its data. Tune's checkpoints are not used: a stage
    keeps its own, and finds it again after any restart.
    """

    _reports: Generator[Report, None, None] | None = None
    _device: Gpu | None = None
    _gpu_is_broken = False

    def setup(self, config: dict[str, Any]) -> None:
        """Limits the worker to the threads and GPUs that it was given."""
        # torch takes seconds to import, so that is left to the stages that need it. It reads these when they do.
        os.environ.update(OMP_NUM_THREADS=str(config["threads"]), MKL_NUM_THREADS=str(config["threads"]))
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(config["threads"])
        _hide_others_gpus()

    def take(self, job: Job) -> None:
        """Receives the job that the next steps will run."""
        self._reports, self._folder = job.run(), job.trial.folder
        if job.stage in BUILT_IN and "torch" not in sys.modules:
            _import_torch()

    def step(self) -> dict[str, Any]:
        """Runs the job up to its next report. With no job or with a GPU that does not work, the report is None."""
        if self._reports is None:
            time.sleep(SECONDS_BETWEEN_ASKING)
            return {"report": None}
        if self._gpu_is_broken:
            os._exit(1)  # Tune moves this trial to a fresh worker.
        with beating(self._folder):
            self._device = self._device or _try_device()
            if self._device.fault and not self._device.is_busy:
                return {"report": None, "unfit": f"gave a trial a GPU that does not work: {self._device.fault}"}
            report = next(self._reports)
        self._gpu_is_broken = "CUDA error" in report.error  # Such an error lasts as long as the process.
        # No result says `done`, as that would bypass the scheduler, which is where results are recorded.
        return {"report": report.computed_on(self._device.name)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Readies the worker for another trial, and tells Tune that it can be reused."""
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        """Ends the job, and frees the GPU's memory."""
        if self._reports:
            self._reports.close()
            self._reports = None
        if not self._gpu_is_broken and (torch := sys.modules.get("torch")):
            gc.collect()  # A trainer is held in cycles, and with it the GPU's memory.
            torch.cuda.empty_cache()


def run_pickled(work: bytes, stage_folder: Path | None, folder: TrialFolder) -> tuple[Any, list[str]]:
    """Does pickled work from the driver, with a heartbeat in `folder`. Returns its result and its notes on repairs.

    The work may name a user's stage, so that is made importable first.
    """
    _hide_others_gpus()
    look_for_stages_in(stage_folder)
    repairs: list[str] = []
    with beating(folder), collecting_repairs(repairs):
        return cloudpickle.loads(work)(), repairs


def _import_torch() -> None:
    """Imports torch out of the cycle collector's sight, as a worker's imports stay to its end.

    Looking through them would take a quarter of a new worker's time, and more after each trial.
    """
    gc.disable()
    try:
        importlib.import_module("torch._dynamo")  # torch's optimizers import this, which is half of torch.
        gc.freeze()
    finally:
        gc.enable()


def _try_device() -> Gpu:
    """Tries this worker's GPU, which can fail after its node was checked. torch would then quietly take the CPU."""
    if not (get_gpu_ids() and has_driver()):  # The node's check has warned of GPUs that are only logical.
        return Gpu("CPU")
    gpus, why_none = try_gpus()
    return max(gpus, key=lambda gpu: bool(gpu.fault), default=Gpu("", fault=why_none))


def _hide_others_gpus() -> None:
    """Hides the node's GPUs from a worker that asked for none, as Ray would show it all of them."""
    if not get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


# Workers get this code by value and never import it. Ray puts the user's folder first on their path, where a file
# named pipeline.py would hide our package.
cloudpickle.register_pickle_by_value(sys.modules[__name__])
