"""Runs and times one trial's work, the same way in `train` and in a Ray worker."""

import math
import socket
import statistics
import time
import traceback
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainables.core.cache import check_cached, collecting_repairs, recording_uses
from trainables.core.checksums import check_saved, write_checksums
from trainables.core.errors import (
    Damaged,
    Diverged,
    InputError,
    NewerFormat,
    TooSlow,
    is_disk_full,
    is_disk_gone,
    is_out_of_memory,
)
from trainables.core.reports import METRIC_NAME, PRUNE_BY, Report
from trainables.core.stage import TrialContext, find_stage, look_for_stages_in
from trainables.core.wording import counted

REQUIRED_METRICS = {"rung": {PRUNE_BY}, "complete": {PRUNE_BY, "f1", "abstain_f1"}}
SECONDS_TIMED, LAST_SHARE_TIMED = 4.0, 0.9
"""The limits of a timing, in seconds and as a share of its job. The share keeps it from scoring dev."""


@dataclass(frozen=True)
class Job:
    """All that a worker needs to run one trial: the stage's name, its config and the trial's context."""

    stage: str
    config: dict[str, Any]
    trial: TrialContext
    stage_folder: Path | None = None
    """The folder in which the module of a user's own stage may lie."""
    uses: Path | None = None
    """The folder in which the trial's run records the cached folders that it uses."""

    def run(self) -> Generator[Report, None, None]:
        """Runs the stage, and yields its reports, checked and timed.

        An exception becomes the last report, so that it is recorded and not retried.
        """
        examples, since, repairs = 0, time.perf_counter(), list[str]()
        reports = self._stage_reports()
        try:
            while True:
                with collecting_repairs(repairs):
                    report = recording_uses(self.uses, reports.__next__)
                _check(report)
                examples = report.examples
                metrics = {name: float(value) for name, value in report.metrics.items()}
                if report.kind == "complete":
                    reports.close()  # This makes the stage close its files.
                    write_checksums(self.trial.folder)
                # Every report carries the repairs, because the reports that a resumed trial repeats are not shown.
                note = "\n".join(filter(None, [*repairs, report.note]))
                yield replace(report, metrics=metrics, seconds=time.perf_counter() - since, note=note)
                if report.is_last:
                    return
                since = time.perf_counter()
        except Exception as error:
            last = _ending(error, examples)
        yield replace(last, seconds=time.perf_counter() - since)

    def _stage_reports(self) -> Generator[Report, None, None]:
        look_for_stages_in(self.stage_folder)
        stage = find_stage(self.stage)
        # The driver checked these too, but that may be days ago.
        for model in self.trial.inputs.values():
            check_saved(model)
        for folder in self.trial.resources.values():
            if folder.parent == self.trial.cache:
                check_cached(folder)
        yield from stage.run(stage.config_type(**self.config), self.trial)
        raise RuntimeError(f"stage '{self.stage}' ended without a 'complete' report")


def _check(report: Report) -> None:
    if missing := REQUIRED_METRICS.get(report.kind, set()) - report.metrics.keys():
        raise ValueError(f"a '{report.kind}' report lacks the metrics {sorted(missing)}")
    for name, value in report.metrics.items():
        if not METRIC_NAME.fullmatch(name):
            raise ValueError(f"the metric name {name!r} may hold only letters, digits, spaces and _ / . @ -")
        if not math.isfinite(value):  # One such value would spoil the rung's cutoff for every trial.
            raise Diverged(f"{name} is {value} at {counted(report.examples, 'example')}")


def _ending(error: Exception, examples: int) -> Report:
    """Returns the last report of a trial that raised this error."""
    if isinstance(error, Diverged):
        return Report("diverged", examples, error=str(error))
    if isinstance(error, TooSlow):
        return Report("too_slow", examples, error=str(error))
    if isinstance(error, NewerFormat | Damaged):
        return Report("halted", examples, error=str(error))
    if is_disk_full(error):
        return Report("halted", examples, error=f"the disk is full on {socket.gethostname()} ({error}). Free some.")
    if is_disk_gone(error):
        return Report("halted", examples, error=f"a disk has failed on {socket.gethostname()} ({error}). Restore it.")
    with_traceback = f"{type(error).__name__}: {error}\n{''.join(traceback.format_tb(error.__traceback__))}"
    return Report("out_of_memory" if is_out_of_memory(error) else "failed", examples, error=with_traceback)


@dataclass(frozen=True)
class Timing:
    """What a short job spent on each training example and on one evaluation, and on what hardware."""

    example_seconds: float
    evaluation_seconds: float
    checkpoint_bytes: int
    hardware: str
    error: str

    @property
    def is_on_a_cpu(self) -> bool:
        """Whether the job ran without a GPU."""
        return "CPU core" in self.hardware


def time_job(job: Job, threads: int) -> Timing:
    """Runs a short job and times it. The job either warms up until its one early rung, or trains nothing."""
    import torch

    torch.set_num_threads(threads)
    reports, checkpoint_bytes = [], 0
    for report in job.run():
        reports.append(report)
        if report.kind == "rung":
            checkpoint_bytes = job.trial.folder.checkpoint.stat().st_size
    hardware = torch.cuda.get_device_name() if torch.cuda.is_available() else counted(threads, "CPU core")
    rung = next((report for report in reports if report.kind == "rung"), None)
    steady = [report for report in reports[:-1] if rung and report.examples > rung.examples]
    if rung is None or not steady:
        error = "" if reports[-1].kind == "too_slow" else reports[-1].error  # A search prunes such a trial too.
        return Timing(0, reports[-1].seconds, checkpoint_bytes, hardware, error)
    # The median is taken, as one pause of the garbage collector can outlast all of these steps.
    stepped = [report.seconds for report in steady if report.metrics] or [0.0]
    per_example = statistics.median(stepped) * len(stepped) / (steady[-1].examples - rung.examples)
    return Timing(per_example, rung.seconds, checkpoint_bytes, hardware, reports[-1].error)


def examples_a_second(job: Job, threads: int) -> float:
    """Trains for a few seconds, and returns the best speed between two reports. It is 0 if the job fails."""
    import torch

    threads_before = torch.get_num_threads()
    torch.set_num_threads(threads)
    speed = seconds = 0.0
    with closing(job.run()) as reports:
        before = next(reports)  # The first report also holds the set-up.
        if before.kind == "halted":
            raise InputError(before.error)
        for count, report in enumerate(reports, start=1):
            if report.kind == "progress":
                speed = max(speed, (report.examples - before.examples) / report.seconds)
            before, seconds = report, seconds + report.seconds
            is_enough = seconds > SECONDS_TIMED and count > 1  # One stretch may hold only long windows.
            if is_enough or report.examples >= LAST_SHARE_TIMED * job.config["examples"]:
                break
    torch.set_num_threads(threads_before)
    return speed
