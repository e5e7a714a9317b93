"""Runs a phase's trials in this process, one after another."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING

from pipeline.plan.machine import this_machine
from trainables.core.heartbeat import beating, repeating

if TYPE_CHECKING:  # It imports Optuna, which an input error is spared.
    from pipeline.engine.phase import PhaseRun

SECONDS_BETWEEN_LOOKS = 1


class _Hung(BaseException):
    """Breaks into a stage that hangs. It is no Exception, so that no stage can swallow it."""


def run_in_process(phase: "PhaseRun") -> None:
    """Runs all the trials that a phase hands out."""
    phase.set_workers(1)
    device = next((gpu.name for gpu in this_machine().working_gpus), "CPU")
    while phase.waiting:
        number, job = phase.next_job()
        reports = job.run()
        while phase.has_worker(number):
            try:
                with beating(job.trial.folder), _interrupted_for(partial(phase.why_hung, number)):
                    report = next(reports)
            except _Hung as cause:
                phase.end_hung(number, str(cause))
            else:
                phase.record(number, report.computed_on(device))
        reports.close()


@contextmanager
def _interrupted_for(why_hung: Callable[[], str | None]) -> Iterator[None]:
    """Ends a stage that hangs by a signal, as there is no worker to end. Only the main thread can take one."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    done, causes, stage = threading.Event(), list[str](), threading.get_ident()

    def watch() -> None:
        if cause := why_hung():
            causes.append(cause)
            signal.pthread_kill(stage, signal.SIGURG)  # This signal is ignored if it comes too late.

    def interrupt(_number: int, _frame: FrameType | None) -> None:
        if causes and not done.is_set():
            raise _Hung(causes[-1])

    before = signal.signal(signal.SIGURG, interrupt)
    try:
        with repeating(watch, SECONDS_BETWEEN_LOOKS, done):
            yield
    finally:
        signal.signal(signal.SIGURG, before)
