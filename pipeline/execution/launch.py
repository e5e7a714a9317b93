"""Carries a plan out: locks and stores its run, and drives it with MLflow following."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from pipeline.engine.driver import Event, Execute, Listen, PhaseOpened, RunFinished, TrialChanged, WinnerChosen, drive
from pipeline.engine.evaluator import Compute
from pipeline.formatting import duration
from pipeline.notices import notify, warn
from pipeline.plan.planning import Plan, store_run
from pipeline.store.cleanup import uses_folder
from pipeline.store.runs import Run
from pipeline.tracking.mirror import Mirror
from trainables.core.cache import record_use, recording_uses


def carry_out(
    plan: Plan,
    execute: Execute,
    compute: Compute = lambda work: work(),
    listen: Listen = lambda event: None,
    logs_results: bool = False,
    when_stored: Callable[[], None] = lambda: None,
) -> Run:
    """Locks and stores the plan's run, takes it through its phases while MLflow follows, and returns the run.

    `execute` runs a phase's trials, and `compute` does the work outside them. `logs_results` adds the winner's model
    and the report to the trials in MLflow.
    """
    with plan.run.home.lock_run(plan.run.name):
        plan = store_run(plan)
        uses = uses_folder(plan.run)
        for folder in (plan.dataset.folder, *plan.resources.folders.values()):
            record_use(folder, uses)
        when_stored()

        def compute_anywhere(work: Callable[[], Any]) -> Any:
            return compute(partial(recording_uses, uses, work))

        try:
            with Mirror(plan.run, plan.tracker, plan.ends_at) as mirror:

                def tell_both(event: Event) -> None:
                    _follow(mirror, event, logs_results)
                    listen(event)

                recording_uses(uses, partial(drive, plan, execute, compute_anywhere, tell_both))
        except KeyboardInterrupt:
            notify("Nothing is lost: the same command goes on from each trial's last rung.")
            raise
    if plan.ends_at and (over := time.time() - plan.ends_at) > 0:
        warn(f"{duration(over)} over --hours. Set-up and scoring cannot be cut short.")
    return plan.run


def _follow(mirror: Mirror, event: Event, logs_results: bool) -> None:
    match event:
        case PhaseOpened(phase) if not phase.is_rerun:
            mirror.submit_all(phase.study)
        case TrialChanged(phase, trial) if not phase.is_rerun:
            mirror.submit(phase.study, trial)
        case WinnerChosen(study, trial):
            mirror.submit(study, trial)
        case RunFinished() if logs_results:
            mirror.submit_results()
