"""A private Ray on a busy machine, and the work outside trials that goes to its GPU, which is only a logical one."""

import os
import time
from pathlib import Path

import psutil
import pytest
import ray

from pipeline.engine.evaluator import _leave_memory_to_workers
from pipeline.errors import SearchFailed
from pipeline.execution import executor
from pipeline.execution.executor import RayExecutor
from tests.support.helpers import ROOT, wait_until
from tests.support.toy_stage import write_search
from tests.support.watching import is_alive
from trainables.core.cache import note_repair
from trainables.core.errors import Damaged

VISIBLE = "CUDA_VISIBLE_DEVICES"
STARVED_AGENTS = """
import sys, time
if any(word.endswith(("agent.py", "agent/main.py")) for word in sys.orig_argv):
    time.sleep(600)
"""


@pytest.fixture
def on_a_gpu(monkeypatch):
    monkeypatch.setattr(executor, "count_gpus", lambda: 1)
    monkeypatch.setenv(VISIBLE, "5")


@pytest.mark.slow
def test_work_gets_the_gpu_in_a_process_that_ends_with_it(plan_of, on_a_gpu, tmp_path, monkeypatch, capsys):
    """Ray's agents never get to start here, as on a machine that is very busy."""
    (tmp_path / "sitecustomize.py").write_text(STARVED_AGENTS)
    (own := tmp_path / "own").mkdir()
    (own / "pipeline.py").write_text("raise ImportError")
    monkeypatch.chdir(own)  # Ray puts the user's folder first on its workers' path.
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{tmp_path}")
    monkeypatch.setenv("RAY_kill_idle_workers_interval_ms", "0")  # Ray would end some idle workers by itself.

    def look():
        _leave_memory_to_workers()  # Some work is a function of the package `pipeline`.
        note_repair("note: a part was made again.")
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], psutil.Process().nice()

    def fail():
        raise Damaged("the model is damaged.")

    def hang():
        Path(tmp_path, "pid").write_text(str(os.getpid()))
        time.sleep(600)

    with RayExecutor() as private:
        private.prepare(plan_of(1))
        with monkeypatch.context() as patch:  # The end of a reservation can end a worker too, but only by chance.
            patch.setattr("pipeline.execution.tuner.remove_placement_group", (groups := []).append)
            pid, visible, nice = private.compute(look)
        assert (pid != os.getpid(), visible, os.environ[VISIBLE]) == (True, "5", "")
        assert (nice, "made again" in capsys.readouterr().err) == (psutil.Process().nice(), True)
        wait_until(lambda: not is_alive(pid), seconds=60)
        ray.util.remove_placement_group(groups[0])

        with pytest.raises(Damaged, match=r"^the model is damaged\.$"):
            private.compute_at_once(fail)

        monkeypatch.setattr(
            "pipeline.engine.failures.StallMonitor.why_stalled", lambda *_: (tmp_path / "pid").exists() and "it slept"
        )
        with pytest.raises(SearchFailed, match=r"hung: it slept\. .* the same command goes on"):
            private.compute(hang)
        wait_until(lambda: not is_alive(int((tmp_path / "pid").read_text())), seconds=60)
    assert os.environ[VISIBLE] == "5"


def test_work_for_trials_on_cpus_stays_in_the_driver_which_sees_no_gpu(plan_of, on_a_gpu):
    with RayExecutor() as private:
        private.prepare(plan_of(1, one={"gpus_per_trial": 0}))
        assert private.compute(lambda: (os.getpid(), os.environ[VISIBLE])) == (os.getpid(), "")


def test_a_ray_that_cannot_start_is_a_message(cli, tmp_path, home, monkeypatch):
    def time_out(**_):
        raise Exception("The current node timed out during startup.\n*** StackTrace Information ***")

    monkeypatch.setattr("ray.init", time_out)
    status, _, err = cli("search", write_search(tmp_path / "toy.yaml", one={}), "--data", "sample")
    assert (status, "error: Ray cannot start on this machine (The current node timed out" in err) == (1, True)
    assert "StackTrace" not in err


def test_ray_uploads_no_folder_under_uv_run():
    from ray._private import ray_constants

    assert ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV is False
