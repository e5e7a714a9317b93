"""The benchmarks' baselines really train, the GPU's too. Nothing here is timed."""

import os
from dataclasses import replace
from unittest import mock

import pytest
import torch

from benchmarks.faults import audit
from benchmarks.training_cases import CPU_CASES, GPU_CASES, OURS, Setting
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.store.tracker import Tracker
from tests.support.helpers import mlflow_runs

CASES = {
    "electra": GPU_CASES["ELECTRA-style 6 x 256"],
    "albert": GPU_CASES["ALBERT-base"],
    "bidaf": GPU_CASES["BiDAF"],
    "reader": CPU_CASES["RoBERTa-base"],
}
# The rehearsal in test_gpu.py runs our side of the GPU's cases.
CONTENDERS = [("reader", OURS), *((name, who) for name, case in CASES.items() for who in case.targets)]


@pytest.mark.slow
@pytest.mark.parametrize(("case", "who"), CONTENDERS)
def test_a_contender_steps_on_finite_gradients(sample, cache, tiny_encoder, monkeypatch, case, who):
    norms, compiled, clip = [], [], torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *args, **keys: norms.append(clip(*args, **keys)))
    monkeypatch.setattr(torch, "compile", lambda model, **_: compiled.append(model) or model)
    CASES[case].build(who, Setting(sample, cache, str(tiny_encoder), str(tiny_encoder), is_small=True)).take_step()
    assert 0 < norms[0] < torch.inf
    assert who == OURS or bool(compiled) == ("compile" in who)


def test_the_audit_of_the_fault_benchmark_sees_each_kind_of_damage(plan_of):
    plan = plan_of(3)
    run, tracker = carry_out(plan, run_in_process), Tracker(plan.run.home.tracking_uri)
    first, *others = trials = audit.trials_of(run)
    assert audit.lost_trials(trials, trials, 3) == 0
    for damaged in [], [replace(first, state="failed")], [replace(first, entries=())], [replace(first, params={})]:
        assert audit.lost_trials(trials, [*damaged, *others], 3) == 1

    no_model = {"duplicate_runs": 0, "stale_runs": 1, "wrong_parameters": 0}
    assert audit.mlflow_faults(run, tracker) == no_model
    with mock.patch.object(audit, "trials_of", return_value=[replace(first, params={"quality": 7}), *others]):
        assert audit.mlflow_faults(run, tracker) == no_model | {"wrong_parameters": 1}
    client, [one, *_] = mlflow_runs(run.home.path)
    client.create_run(one.info.experiment_id, tags=one.data.tags)
    client.update_run(one.info.run_id, "RUNNING")
    faults = audit.mlflow_faults(run, tracker)
    assert (faults["duplicate_runs"], faults["stale_runs"]) == (1, 2)

    plan = replace(plan, run=run)
    assert audit.changed_results(plan, {first.key}) == 0
    with mock.patch.dict(os.environ, TOY_NODE="1"):
        assert audit.changed_results(plan, {first.key}) == 1
