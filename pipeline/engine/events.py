"""What the engine tells its listeners. The terminal and MLflow know of a search's progress only by these."""

from collections.abc import Callable
from dataclasses import dataclass

from pipeline.engine.phase import PhaseRun
from pipeline.store.runs import Run
from pipeline.store.study import PhaseStudy
from pipeline.store.trials import TrialRecord


@dataclass(frozen=True)
class RunStarted:
    run: Run


@dataclass(frozen=True)
class PhaseOpened:
    """It comes also for a phase that has nothing left to do."""

    phase: PhaseRun


@dataclass(frozen=True)
class TrialChanged:
    phase: PhaseRun
    trial: TrialRecord


@dataclass(frozen=True)
class WinnerChosen:
    """Its test scores, if there are any, are in the run's record by now."""

    study: PhaseStudy
    trial: TrialRecord


@dataclass(frozen=True)
class RunFinished:
    run: Run


Event = RunStarted | PhaseOpened | TrialChanged | WinnerChosen | RunFinished
Listen = Callable[[Event], None]
