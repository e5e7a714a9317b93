import pytest

from pipeline.cli.summary import print_results
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from trainables.core.job import Job


@pytest.fixture
def summary(capsys):
    def of(plan):
        run = carry_out(plan, run_in_process)
        print_results(run)
        return run, "".join(capsys.readouterr())

    return of


@pytest.fixture
def jobs(monkeypatch):
    seen, run = [], Job.run
    monkeypatch.setattr(Job, "run", lambda job: seen.append(job) or run(job))
    return seen
