"""Running one of the product's stages to its end."""

import time
from dataclasses import replace

from trainables.job import Job
from trainables.reports import Report


def reports_of(job: Job) -> list[Report]:
    """Their seconds are this process's CPU time, which other work on the machine hardly changes."""
    reports, since = [], time.process_time()
    for report in job.run():
        reports.append(replace(report, seconds=time.process_time() - since))
        since = time.process_time()
    if reports[-1].kind != "complete":
        raise RuntimeError(f"{job.stage} {reports[-1].kind}: {reports[-1].error}")
    return reports
