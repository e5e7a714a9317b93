"""Do the driver's memory and its time for a trial stay flat over a search of 1,000 trials that only report?"""

import argparse
import bisect
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.orchestration import ours, timed
from benchmarks.table import Row, cpu_description, print_rows, row
from pipeline.execution.embedded_ray import embedded_ray
from pipeline.store.runs import Home
from pipeline.store.tracker import Tracker
from pipeline.tracking.connecting import connect

SECONDS_BETWEEN_SAMPLES = 0.1


class Sample(NamedTuple):
    time: float
    megabytes: float
    cpu_seconds: float


@contextmanager
def sampling() -> Iterator[list[Sample]]:
    samples: list[Sample] = []
    is_done, driver = threading.Event(), psutil.Process()

    def sample() -> None:
        while not is_done.wait(SECONDS_BETWEEN_SAMPLES):
            samples.append(Sample(time.time(), driver.memory_info().rss / 1e6, time.process_time()))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        is_done.set()


def measure(scratch: Path, trials: int, reports: int) -> list[Row]:
    """The last tenth of the trials against the second, as the first holds the imports and the random trials."""
    connect(Tracker(Home(scratch).tracking_uri))
    with sampling() as samples:
        starts = timed(ours, scratch, trials, reports).starts
    tenth = trials // 10

    def costs(last: int) -> tuple[float, float, float]:
        times = starts[last - 1 - tenth], starts[last - 1]
        before, after = (samples[bisect.bisect(samples, at, key=lambda each: each.time) - 1] for at in times)
        cpu_seconds = after.cpu_seconds - before.cpu_seconds
        return 1000 * (times[1] - times[0]) / tenth, 1000 * cpu_seconds / tenth, after.megabytes

    cases = ("From one start to the next", "ms"), ("The driver's CPU time a trial", "ms"), ("The driver's memory", "MB")
    return [
        row(f"{case}, at {trials} against {2 * tenth}", late, early, unit, 1)
        for (case, unit), late, early in zip(cases, costs(trials), costs(2 * tenth), strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=20, help="for each trial (default: 20, as in a real one)")
    parser.add_argument("--quick", action="store_true", help="200 trials")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    with embedded_ray(gpus=0) as scratch:
        rows = measure(scratch, 200 if options.quick else 1000, options.reports)
    print_rows([each | {"hardware": cpu_description()} for each in rows], options.json)


if __name__ == "__main__":
    main()
