"""The benchmarks' contenders really train, the GPU's too, and the searches replay. Nothing here is timed."""

import json
import os
import sys
from dataclasses import replace
from unittest import mock

import pytest
import torch

from benchmarks import replay, search, training_cases
from benchmarks.faults import audit
from benchmarks.recording import CURVES, GRIDS
from benchmarks.replay import Curves, Ended
from benchmarks.training_cases import GPU_CASES, OURS, Setting
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.store.tracker import Tracker
from tests.support.helpers import mlflow_runs

TINY_ELECTRA = GPU_CASES["ELECTRA-style 6 x 256"]._replace(build=training_cases.electra_style(1, 64))
CASES = {
    "electra": TINY_ELECTRA,
    "albert": GPU_CASES["ALBERT-base"],
    "bidaf": GPU_CASES["BiDAF"],
    "encoder": training_cases.CPU_CASES["cpu-scale encoder"],
}


@pytest.mark.slow
@pytest.mark.parametrize(("case", "who"), [(name, who) for name, c in CASES.items() for who in (OURS, *c.targets)])
def test_a_contender_steps_on_finite_gradients(sample, cache, tiny_encoder, monkeypatch, case, who):
    norms, compiled, clip = [], [], torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *args, **keys: norms.append(clip(*args, **keys)))
    monkeypatch.setattr(torch, "compile", lambda model, **_: compiled.append(model) or model)
    CASES[case].build(who, Setting(sample, cache, str(tiny_encoder))).take_step()
    assert 0 < norms[0] < torch.inf
    assert who == OURS or bool(compiled) == ("compile" in who)


@pytest.mark.slow
@pytest.mark.parametrize("grid", GRIDS)
def test_the_recorded_curves_replay_through_the_products_own_search(grid, monkeypatch, capsys):
    curves = Curves.read(CURVES / f"{grid}.json")
    assert curves.axes == GRIDS[grid].axes
    trials = list(replay.ours(curves, 0, ["first_rung=0.2"]))
    assert sorted(map(str, (trial.curve for trial in trials))) == sorted(map(str, curves.runs))
    assert 1 <= sum(trial.is_complete for trial in trials) < len(trials) / 2

    monkeypatch.setattr(sys, "argv", ["search", "--grid", grid, "--seeds", "3", "--json"])
    search.main()
    assert [row["target"] for row in json.loads(capsys.readouterr().out)] == [5, 2, 2]


def test_compute_counts_pruned_trials_but_only_a_complete_one_reaches_the_score():
    good, poor = ({"f1_area": [score]} for score in (50, 40))
    trials = [Ended(poor, True, 10), Ended(good, False, 2), Ended(good, True, 10), Ended(poor, True, 10)]
    assert [search.compute_to_reach(trials, score) for score in (40, 50, 60)] == [10, 22, torch.inf]


def test_the_audit_of_the_fault_benchmark_sees_each_kind_of_damage(plan_of):
    plan = plan_of(3)
    run, tracker = carry_out(plan, run_in_process), Tracker(plan.run.home.tracking_uri)
    first, *others = trials = audit.trials_of(run)
    assert audit.lost_trials(trials, trials, 3) == 0
    for damaged in [], [replace(first, state="failed")], [replace(first, entries=())], [replace(first, params={})]:
        assert audit.lost_trials(trials, [*damaged, *others], 3) == 1

    no_model = {"duplicate_runs": 0, "stale_runs": 1}
    assert audit.mlflow_faults(run, tracker) == no_model
    client, [one, *_] = mlflow_runs(run.home.path)
    client.create_run(one.info.experiment_id, tags=one.data.tags)
    client.update_run(one.info.run_id, "RUNNING")
    assert audit.mlflow_faults(run, tracker) == {"duplicate_runs": 1, "stale_runs": 2}

    plan = replace(plan, run=run)
    assert audit.changed_results(plan, {first.key}) == 0
    with mock.patch.dict(os.environ, TOY_NODE="1"):
        assert audit.changed_results(plan, {first.key}) == 1
