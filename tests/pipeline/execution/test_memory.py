"""As many trials run at once as fit in memory, with stand-ins for the machine's."""

import os
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from pipeline.cli.forecast import print_forecast
from pipeline.execution import executor
from pipeline.execution.executor import RayExecutor
from pipeline.execution.workers import Capacity, LiveNode, Node, Workers, workers_of
from pipeline.plan.machine import GB, memory_for_trials, trial_memory
from search_spaces.schema import Phase
from tests.pipeline.engine.test_study import open_phase
from tests.support.toy_stage import Toy
from trainables.core import hardware


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def machine(cores, free, groups="", limits=None):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=int(free * GB)))
        monkeypatch.setattr(executor, "granted_cores", lambda: cores)
        monkeypatch.setattr(hardware, "OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(hardware, "CGROUPS", tmp_path)
        for name, text in {"own": groups, **(limits or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n" if text else "")
        memory_for_trials.cache_clear()

    yield machine
    memory_for_trials.cache_clear()


def plan_with(folder, weights):
    """The file is sparse, and takes no room."""
    (folder / "model.safetensors").touch()
    os.truncate(folder / "model.safetensors", int(weights * GB))
    return SimpleNamespace(resources=SimpleNamespace(folders={"reader": folder}), in_other_runs={})


@pytest.mark.parametrize(
    ("cores", "free", "phase", "weights", "expected"),
    [
        (32, 16, {"stage": "adapt", "trials": "auto"}, 0.5, (5, 6)),
        (32, 16, {"stage": "adapt", "trials": "auto"}, 1.4, (2, 16)),
        (32, 16, {"stage": "hub", "trials": "auto"}, 0.05, (5, 6)),
        (32, 16, {"stage": "scratch", "trials": "auto"}, 0.5, (13, 2)),
        (16, 8, {"stage": "adapt", "trials": 8}, 0.5, (2, 8)),
        (16, 8, {"stage": "adapt", "trials": 8, "cpus_per_trial": 1}, 0.5, (2, 1)),
        (16, 2, {"stage": "adapt", "trials": 8}, 0.5, (1, 16)),
        (16, 64, {"stage": "adapt", "trials": 8}, 0.5, (4, 4)),
        (2, 24, {"stage": "adapt", "trials": "auto"}, 0.5, (2, 1)),
        (2, 24, {"stage": "adapt", "trials": 8}, 0.5, (2, 1)),
    ],
)
def test_the_trials_that_fit_share_the_cores(machine, tmp_path, cores, free, phase, weights, expected):
    machine(cores, free)
    nodes, phase = RayExecutor().nodes(), Phase(gpus_per_trial=0, **phase)
    workers = Workers.sharing(nodes, phase, trial_memory(plan_with(tmp_path, weights), phase))
    assert (workers.count_on(nodes), workers.cpus) == expected


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        ("0::/", {"memory.max": 6 * GB}, 6),
        ("0::/", {"memory.max": "max"}, 64),
        ("0::/slurm/job/step", {"slurm/job/memory.max": 5 * GB, "slurm/job/step/memory.max": "max"}, 5),
        ("4:memory:/docker/a:b\n1:cpu:/", {"memory/memory.limit_in_bytes": 4 * GB}, 4),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 64),
    ],
)
def test_the_limit_of_a_container_or_a_job_holds(machine, groups, limits, expected):
    machine(2, 64, groups, limits)
    assert hardware.granted_memory() == expected * GB


def test_a_dry_run_and_the_length_of_trials_go_by_the_workers_that_fit(machine, plan_of, capsys, monkeypatch):
    machine(24, 6)
    plan, cores = plan_of("auto", "--hours", 1, one={"gpus_per_trial": 0}), []
    print_forecast(plan, RayExecutor())
    monkeypatch.setattr(Toy, "fitted", lambda _, config, facts: cores.append(facts.cpus) or config)
    open_phase(replace(plan, sharing=RayExecutor()._sharing))
    assert ("3 at once, each with 8 CPUs" in capsys.readouterr().out, cores) == (True, [8])


def test_no_node_of_a_cluster_has_cores_for_more_trials_than_it_can_hold():
    kinds = {"small": {"resources": {"CPU": 16, "memory": 8 * GB}, "max_workers": 2}}
    live = {"small": LiveNode("", Node(16, 0, 8 * GB - 1), False), "large": LiveNode("", Node(8, 0, 64 * GB), False)}
    nodes = Capacity(live, workers_of({"available_node_types": kinds})).possible
    workers = Workers.sharing(nodes, Phase(stage="adapt", trials="auto"), 2.5 * GB)
    assert [node.cpus // workers.cpus for node in nodes] == [3, 1, 3]
    assert workers.count_on(nodes) == 7
