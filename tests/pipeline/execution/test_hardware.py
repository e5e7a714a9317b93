"""What a search makes of this machine's GPUs and cores. A stand-in gives torch's answers."""

import json
import os
import subprocess
import sys
from functools import partial

import pytest

from pipeline.plan.machine import this_machine
from pipeline.store.trials import Entry, TrialRecord
from tests.support.helpers import ROOT, TINY_MODEL, finish, mlflow_runs, start
from tests.support.stand_in_torch import stand_in
from tests.support.toy_stage import write_search
from trainables.core.hardware import find_hardware
from trainables.core.reports import Report
from trainables.training.device import cpu_has_bf16

VISIBLE = "CUDA_VISIBLE_DEVICES"


@pytest.fixture
def train_with(cli, tmp_path, home, monkeypatch):
    def train(cards, *options, visible="0,1,2"):
        for name, value in (stand_in(tmp_path, cards) | {VISIBLE: visible}).items():
            monkeypatch.setenv(name, value)
        this_machine.cache_clear()
        return cli("train", write_search(tmp_path / "toy.yaml", one={}), "--data", "sample", "--json", *options)

    yield train
    this_machine.cache_clear()


@pytest.mark.parametrize(
    ("card", "remedy"),
    [
        ("old-driver", "built for CUDA 13.0. Install driver 580 or later, or PyTorch's CUDA 12.6 build (cu126)"),
        ("V100", "no kernels for the Tesla V100 (sm_70). Install a build for an older CUDA, such as cu126"),
        ("future", "no kernels for the NVIDIA X1 (sm_140). Install a build for a newer CUDA"),
        ("busy", "another process holds the NVIDIA H100"),
    ],
)
def test_a_gpu_that_runs_no_kernel_is_refused_before_the_start_with_the_remedy(train_with, home, card, remedy):
    status, _, err = train_with(card)
    assert (status, remedy in err, (home / "runs").exists()) == (2, True, False)


def test_the_gpu_scale_is_refused_where_a_driver_shows_torch_no_gpu(train_with):
    status, _, err = train_with("mismatch", "--scale", "gpu")
    assert (status, "torch finds none (Error 803" in err) == (2, True)


@pytest.mark.parametrize(
    ("card", "options", "cause"),
    [("V100", ("--scale", "cpu"), "no kernels"), ("cpu-build", (), "is a CPU build"), ("mismatch", (), "Error 803")],
)
def test_a_search_that_goes_on_without_the_gpu_says_why_and_hides_it(train_with, card, options, cause):
    status, out, err = train_with(card, *options)
    assert (status, "warning: trials use only the CPU" in err, cause in err) == (0, True, True)
    assert (json.loads(out)["device"], json.loads(out)["metrics"]["visible_gpus"]) == ("CPU", 0)
    assert "at the cpu scale" in err


def test_only_the_working_gpus_of_several_are_used(train_with):
    status, out, err = train_with("V100,T4,T4", visible="3,5,7")
    assert (status, os.environ[VISIBLE], json.loads(out)["device"]) == (0, "5,7", "Tesla T4")
    assert ("only 2 of the 3 GPUs" in err, "and 1 GPU (Tesla T4)" in err, "at the gpu scale" in err) == (True,) * 3


def test_each_card_has_its_precision_and_the_cpu_that_of_torch(tmp_path, monkeypatch):
    for name, value in stand_in(tmp_path, "T4,H100").items():
        monkeypatch.setenv(name, value)
    hardware = find_hardware()
    assert hardware.devices(on_gpu=True, cpu_bf16=True) == [("Tesla T4", "fp16"), ("NVIDIA H100", "bf16")]
    assert hardware.devices(on_gpu=False, cpu_bf16=True) == [("CPU", "bf16" if cpu_has_bf16() else "fp32")]


def test_the_device_and_precision_are_said_at_the_start_and_recorded(cli, tmp_path, home):
    device = ", ".join(this_machine().devices(on_gpu=True, cpu_bf16=False)[0])
    one = {"stage": "scratch", "space": {}, "config": TINY_MODEL | {"examples": 16, "batch_size": 8}}
    _, out, err = cli("train", write_search(tmp_path / "toy.yaml", one=one), "--data", "sample", "--json")
    assert err.index(f"({device}).") < err.index("one-0 started")
    assert [json.loads(out)["device"], *(run.data.tags["device"] for run in mlflow_runs(home)[1])] == [device] * 2


@pytest.mark.parametrize(
    ("reported", "device"),
    [(["", "CPU", "CPU, fp32"], "CPU, fp32"), (["T4, fp16", "H100, bf16", "H100"], "T4, fp16; H100, bf16"), ([""], "")],
)
def test_a_trial_names_each_device_once(reported, device):
    entries = tuple(Entry(0, Report("progress", 0, device=each)) for each in reported)
    assert TrialRecord(None, 0, "running", {}, 0, entries).device == device


@pytest.mark.slow
def test_a_worker_whose_gpu_has_gone_does_not_train_on_the_cpu(tmp_path, home):
    """The process may use one core, so this also shows that Ray is given no more."""
    file, one_core = write_search(tmp_path / "toy.yaml", one={}), {min(os.sched_getaffinity(0))}
    env = stand_in(tmp_path, "T4") | {"STAND_IN_FALLS_OFF": "1"}
    pinned = partial(os.sched_setaffinity, 0, one_core)
    err = finish(start("search", file, "--data", "sample", cwd=tmp_path, env=env, preexec_fn=pinned), status=1)[1]
    assert "Workers for 'one': 1 at once, each with 1 CPU and 1 GPU (Tesla T4)" in err
    assert "gave a trial a GPU that does not work: torch finds none" in err
    assert "one-0 at" not in err


def test_cores_are_those_that_the_process_was_granted():
    code = "from pipeline.execution.executor import Executor; print(Executor().nodes()[0].cpus)"
    pinned = partial(os.sched_setaffinity, 0, {min(os.sched_getaffinity(0))})
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, preexec_fn=pinned, text=True) == "1\n"
