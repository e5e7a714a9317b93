import re

import pytest

from pipeline.cli.forecast import print_forecast
from pipeline.execution.executor import RayExecutor
from pipeline.execution.workers import Node


@pytest.mark.slow
@pytest.mark.parametrize(("search", "phases"), [("electra", 2), ("ensemble", 4)])
def test_a_dry_run_shows_phases_rungs_time_and_disk_and_makes_no_run(cli, tmp_path, monkeypatch, search, phases):
    monkeypatch.setattr("pipeline.execution.forecast.ENOUGH_SECONDS", 0)
    status, out, err = cli("search", search, "--scale", "smoke", "--data", "sample", "--dry-run")
    assert status == 0, err
    assert len(re.findall(r"^Phase '.*\n.*\n  Rungs: .*\n  Workers: .*\n  About \d+:\d\d", out, re.MULTILINE)) == phases
    assert re.search(r"Estimated time: \d+:\d\d.*\nEstimated disk: [\d.]+ [kM]B", out)
    home = tmp_path / "spantune-runs"
    assert [path.name for path in (*home.glob("*"), *home.glob("*/*"))] == ["storage", "cache"]


def test_it_shows_trials_per_gpu_and_starts_no_stage_of_the_users(plan_of, monkeypatch, capsys):
    monkeypatch.setattr(RayExecutor, "nodes", lambda _: [Node(16, 2)])
    print_forecast(plan_of(8, one={"trials_per_gpu": 2, "config": {"examples": 100}}), RayExecutor())
    out = capsys.readouterr().out
    assert "Rungs: at 25, 75 examples, each passing 1 in 3" in out
    assert ("4 at once, each with 4 CPUs and 0.5 GPU; trials per GPU: 2" in out, "Not timed" in out) == (True, True)
