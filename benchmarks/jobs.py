"""Runs one of the product's stages to its end, outside any search."""

import time
from dataclasses import replace

from trainables.core.job import Job
from trainables.core.reports import Report


def reports_of(job: Job) -> list[Report]:
    """Runs a job and returns its reports, or raises if it does not complete.

    The reports are timed in CPU seconds, which other work on the machine hardly changes.
    """
    reports, since = [], time.process_time()
    for report in job.run():
        reports.append(replace(report, seconds=time.process_time() - since))
        since = time.process_time()
    if reports[-1].kind != "complete":
        raise RuntimeError(f"{job.stage} {reports[-1].kind}: {reports[-1].error}")
    return reports
