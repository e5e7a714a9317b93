"""Running one of the product's stages to its end."""

import time
from collections.abc import Callable
from dataclasses import replace

from trainables.core.job import Job
from trainables.core.reports import Report


def reports_of(job: Job, clock: Callable[[], float] = time.perf_counter) -> list[Report]:
    """A job on one thread may go by `time.process_time`, which other work on the machine hardly changes."""
    reports, since = [], clock()
    for report in job.run():
        reports.append(replace(report, seconds=clock() - since))
        since = clock()
    if reports[-1].kind != "complete":
        raise RuntimeError(f"{job.stage} {reports[-1].kind}: {reports[-1].error}")
    return reports
