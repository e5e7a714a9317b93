"""The code that runs beside the driver: the reaper, the probe of a node, and the workers' trainable."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from pipeline.execution.node_probe import autoscaling_config
from pipeline.execution.reaper import reaped
from tests.support.helpers import unused_port


@pytest.fixture
def process_named():
    """Starts a shell under another name, which holds a log open and waits."""

    def start(name, log, *words, cwd=None):
        command = [name, "-c", 'exec 3>"$0"; echo; read line', log, *words]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = stack.enter_context(subprocess.Popen(command, executable="sh", cwd=cwd, **pipes))
        process.stdout.readline()
        return process

    with ExitStack() as stack:
        yield start


def test_the_reaper_ends_the_processes_of_its_own_ray_and_no_others(tmp_path, process_named):
    ours, theirs = tmp_path / "a ray", tmp_path / "a ray 2"
    for folder in (ours, theirs):
        folder.mkdir()
    with reaped(ours):
        ended = [process_named("ray::IDLE", "log", cwd=ours), process_named("/lib/ray/raylet", ours / "raylet")]
        spared = [process_named("ray::IDLE", "log", cwd=theirs), process_named("tail", ours / "log")]
    assert [process.wait(10) for process in ended] == [-9, -9]
    assert ([process.poll() for process in spared], ours.exists()) == ([None, None], False)


@pytest.mark.parametrize("is_relative", [False, True])
def test_the_autoscalers_file_is_found_by_the_port_of_its_head(tmp_path, process_named, is_relative):
    file, port = tmp_path / "my cluster.yaml", unused_port()
    file.write_text("max_workers: 3")
    options = [f"--gcs-address=127.0.0.1:{port}", f"--autoscaling-config={file.name if is_relative else file}"]
    process_named("monitor", "log", *options, cwd=tmp_path)
    assert (autoscaling_config(str(port)), autoscaling_config("0")) == ("max_workers: 3", None)


@pytest.mark.slow
def test_a_worker_needs_neither_optuna_nor_mlflow_nor_our_package_named_pipeline():
    from ray import cloudpickle

    from pipeline.execution.trainable import StageTrainable, run_pickled

    code = (
        "import pickle, sys; sys.modules.update(dict.fromkeys(['pipeline', 'optuna', 'mlflow']));"
        "pickle.load(sys.stdin.buffer); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], input=cloudpickle.dumps((StageTrainable, run_pickled)), check=True)


@pytest.mark.slow
def test_a_worker_keeps_torch_from_the_collector_which_still_frees_the_cycles_of_trials():
    code = """if True:
        import gc, types
        from pipeline.execution.trainable import StageTrainable
        job = types.SimpleNamespace(stage="scratch", run=list, trial=types.SimpleNamespace(folder=None))
        StageTrainable.take(types.SimpleNamespace(), job)
        import torch
        torch.optim.AdamW([torch.ones(1)])
        assert gc.isenabled() and len(gc.get_objects()) < gc.get_freeze_count() / 10
    """
    subprocess.run([sys.executable, "-c", code], check=True)
