"""Runs phases on Ray, which starts only when the first trial needs it."""

from contextlib import ExitStack
from pathlib import Path

from pipeline.phase_run import PhaseRun
from pipeline.planning import count_gpus
from pipeline.tuning.embedded_ray import embedded_ray


class RayExecutor(ExitStack):
    _scratch: Path | None = None

    def run_phase(self, phase: PhaseRun) -> None:
        if self._scratch is None:
            self._scratch = self.enter_context(embedded_ray(count_gpus()))
        from pipeline.tuning.tuner import tune_phase  # imports Ray, which had to be configured first

        tune_phase(phase, self._scratch)
