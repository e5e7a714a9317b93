"""Running one of the product's stages to its end."""

from trainables.job import Job
from trainables.reports import Report


def reports_of(job: Job) -> list[Report]:
    reports = list(job.run())
    if reports[-1].kind != "complete":
        raise RuntimeError(f"{job.stage} {reports[-1].kind}: {reports[-1].error}")
    return reports
