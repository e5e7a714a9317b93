"""What a short job spends on training, and on evaluating."""

import statistics
from dataclasses import dataclass

from trainables.core.job import Job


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
    hardware = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{threads} CPU core{'s' * (threads > 1)}"
    rung = next((report for report in reports if report.kind == "rung"), None)
    steady = [report for report in reports[:-1] if rung and report.examples > rung.examples]
    if rung is None or not steady:
        return Timing(0, reports[-1].seconds, checkpoint_bytes, hardware, reports[-1].error)
    # The median is taken, as one pause of the garbage collector can outlast all of these steps.
    stepped = [report.seconds for report in steady if report.metrics] or [0.0]
    per_example = statistics.median(stepped) * len(stepped) / (steady[-1].examples - rung.examples)
    return Timing(per_example, rung.seconds, checkpoint_bytes, hardware, reports[-1].error)
