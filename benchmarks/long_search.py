"""Measures the driver's memory and its time for each trial, over a search of 1,000 trials that only report.

That time goes into writing to MLflow, storing the study and TPE. It grows with the search, as the driver holds every
report and TPE reads every trial. To see the shares, run this benchmark under `py-spy record --gil`.
"""

import argparse
import bisect
import json
import os
import threading
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.table import Row, cpu_description, print_rows, row
from pipeline.execution.embedded_ray import embedded_ray
from pipeline.execution.launch import carry_out
from pipeline.plan.planning import make_plan
from pipeline.plan.request import SearchRequest
from pipeline.store.runs import Home
from pipeline.store.tracker import Tracker
from pipeline.tracking.connecting import connect
from trainables.core.heartbeat import repeating

SECONDS_BETWEEN_SAMPLES = 0.1


class Sample(NamedTuple):
    """The driver's memory and the CPU time that it has used, at one moment."""

    time: float
    megabytes: float
    cpu_seconds: float


def search_idly(home: Path, trials: int, reports: int) -> list[float]:
    """Runs a search of idle trials on the Ray that is running, and returns the time at which each trial started."""
    from pipeline.execution.tuner import tune_phase  # This imports Ray, which had to be configured first.

    phase = {
        "stage": "benchmarks.idle_stage:Idle",
        "first_rung": None,
        "config": {"examples": reports, "log": str(home / "starts")},
        "space": {"quality": {"low": 0, "high": 1}},
    }
    request = SearchRequest("idle", json.dumps({"phases": {"idle": phase}}), "sample", home=home, trials=trials)
    carry_out(make_plan(request), partial(tune_phase, scratch=home))
    starts = sorted(map(float, (home / "starts").read_text().split()))
    if len(starts) != trials:
        raise RuntimeError(f"{len(starts)} of {trials} trials ran")
    return starts


def measure(scratch: Path, trials: int, reports: int) -> list[Row]:
    """Compares the last tenth of the trials with the second, as the first holds the imports and the random trials."""
    connect(Tracker(Home(scratch).tracking_uri))  # MLflow's tables are made before the clock starts.
    samples: list[Sample] = []

    def sample() -> None:
        samples.append(Sample(time.time(), psutil.Process().memory_info().rss / 1e6, time.process_time()))

    with repeating(sample, SECONDS_BETWEEN_SAMPLES, threading.Event()):
        starts = search_idly(scratch, trials, reports)
    tenth = trials // 10

    def costs(last: int) -> tuple[float, float, float]:
        times = starts[last - 1 - tenth], starts[last - 1]
        before, after = (samples[bisect.bisect(samples, at, key=lambda each: each.time) - 1] for at in times)
        cpu_seconds = after.cpu_seconds - before.cpu_seconds
        return 1000 * (times[1] - times[0]) / tenth, 1000 * cpu_seconds / tenth, after.megabytes

    cases = ("From one start to the next", "ms"), ("The driver's CPU time a trial", "ms"), ("The driver's memory", "MB")
    return [
        row(f"{case}, at {trials} against {2 * tenth}", late, early, unit, hardware=cpu_description())
        for (case, unit), late, early in zip(cases, costs(trials), costs(2 * tenth), strict=True)
    ]


def main() -> None:
    """Runs the search on a private Ray, and prints what its trials cost the driver."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=20, help="for each trial (default: 20, as in a real one)")
    parser.add_argument("--quick", action="store_true", help="200 trials")
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    with embedded_ray(gpus=0) as scratch:
        rows = measure(scratch, 200 if options.quick else 1000, options.reports)
    print_rows(rows)


if __name__ == "__main__":
    main()
