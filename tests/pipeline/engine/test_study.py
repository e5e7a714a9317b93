"""The study, ASHA and the mirror, driven without workers."""

import shutil
from dataclasses import replace

import optuna
import pytest

from pipeline.engine.opening import PhaseOpener
from pipeline.errors import SearchFailed
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.execution.nodes import Admission, Watchdog
from pipeline.execution.tuner import StudySearcher
from pipeline.execution.workers import Capacity, Node, Workers
from pipeline.scheduling.costs import CostModel
from pipeline.store.runs import sqlite_uri
from pipeline.store.study import open_storage, read_phases
from pipeline.tracking.experiment import Experiment
from pipeline.tracking.mirror import catch_up
from tests.support.helpers import latest_f1, mlflow_runs
from trainables.core.reports import Report


def open_phase(plan):
    plan.run.save()
    return PhaseOpener(plan, open_storage(plan.run)).open_searched("one", {})


def rung(value, examples=480):
    return Report("rung", examples, {"f1_area": value})


def optuna_trials(plan):
    return optuna.load_study(study_name="one", storage=sqlite_uri(plan.run.study_file)).trials


def test_asha_prunes_the_worse_but_never_trial_0(plan_of):
    phase = open_phase(plan_of(4))
    for _ in range(4):
        phase.next_job()
    first, second = phase.stops[:2]
    for number, value in [(1, 5), (0, 1), (2, 2), (3, 9)]:
        phase.record(number, rung(value, first))
    assert [phase.has_worker(number) for number in range(4)] == [True, True, False, True]
    for number, value in [(3, 9), (1, 6)]:
        phase.record(number, rung(value, second))
    assert [trial.state for trial in phase.study.trials.values()] == ["running", "pruned", "pruned", "running"]


@pytest.mark.parametrize(
    ("fate", "state", "told"),
    [
        ("fine", "complete", "COMPLETE"),
        ("infinite", "diverged", "PRUNED"),
        ("memory", "failed", "PRUNED"),
        ("raise", "failed", "FAIL"),
    ],
)
def test_optuna_is_told_what_happened(plan_of, fate, state, told):
    plan = plan_of(1, one={"config": {"fate": fate}})
    run_in_process(phase := open_phase(plan))
    (trial,) = optuna_trials(plan)
    assert (phase.study.trials[0].state, trial.state.name) == (state, told)
    assert bool(trial.intermediate_values) == (told == "COMPLETE")


def test_a_restart_adopts_running_trials_and_keeps_the_rungs(plan_of):
    plan = plan_of(4)
    first = open_phase(plan)
    jobs = dict(first.next_job() for _ in range(3))
    for number, value in [(0, 5), (1, 9), (2, 1)]:  # the driver dies before it prunes trial 2
        first.study.record(number, rung(value))

    second = open_phase(plan)
    assert [trial.state for trial in second.study.trials.values()] == ["running", "running", "pruned"]
    assert second.waiting == 3
    assert [second.next_job() for _ in range(2)] == [(0, jobs[0]), (1, jobs[1])]
    assert not second.record(1, rung(9))
    assert second.next_job()[0] == 3


def test_a_trial_that_ended_just_before_a_kill_is_not_run_again(plan_of):
    plan = plan_of(1)
    phase = open_phase(plan)
    number, job = phase.next_job()
    for report in job.run():
        phase.study.record(number, report)
    assert open_phase(plan).waiting == 0
    assert optuna_trials(plan)[0].value == 60.5


def test_a_reopened_study_proposes_new_points_and_tpe_finds_the_good_end(plan_of):
    for trials in (2, 4, 30):
        run_in_process(open_phase(plan := plan_of(trials)))
    qualities = [trial.params["quality"] for trial in optuna_trials(plan)]
    assert qualities[0] == 0.5
    assert len(set(qualities)) == 30
    assert sum(qualities[-15:]) / 15 > 0.65


def test_no_point_is_tried_twice_while_others_are_left(plan_of):
    space = {"quality": [0.1, 0.5, 0.9], "batch_size": {"low": 30, "high": 33}}
    run_in_process(phase := open_phase(plan_of(13, one={"space": space})))
    points = [tuple(trial.params.values()) for trial in phase.study.trials.values()]
    assert (len(points), len(set(points))) == (12, 12)


def test_trial_0_is_the_default_even_outside_its_range(plan_of):
    run_in_process(phase := open_phase(plan_of(2, one={"space": {"quality": [0.1, 0.2]}})))
    assert [trial.params["quality"] > 0.3 for trial in phase.study.trials.values()] == [True, False]


def test_a_later_phase_follows_a_new_winner_in_a_study_of_its_own(plan_of, home, capsys):
    phases = {
        "one": {"space": {"quality": {"low": 0.6, "high": 1}}},
        "two": {"stage": "tests.support.toy_stage:ToyChild", "inputs": {"parent": "one"}},
    }
    before = read_phases(carry_out(plan_of(1, **phases), run_in_process))["two"]
    after = read_phases(carry_out(plan_of(2, **phases), run_in_process))["two"]
    assert [trial.phase.parents["parent"] for trial in before + after] == ["one-0", "one-1", "one-1"]
    assert before[0].phase.study != after[0].phase.study
    assert "'two' starts afresh from a new input. Its best so far had 60.50 F1" in capsys.readouterr().err
    replaced = [run.info.run_id for run in mlflow_runs(home)[1] if run.data.tags["current"] == "false"]
    assert replaced == [before[0].mlflow_run_id]


def test_a_broken_tracker_costs_nothing_and_catches_up(plan_of, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(Experiment, "write", lambda *_: 1 / 0)
        run = carry_out(plan_of(3), run_in_process)
    assert "MLflow is behind" in capsys.readouterr().err
    for _ in range(2):
        catch_up(run)
    client, runs = mlflow_runs(run.home.path)
    expected = {trial.mlflow_run_id: trial.metrics["f1"] for trial in read_phases(run)["one"]}
    assert {each.info.run_id: latest_f1(each) for each in runs} == expected
    assert len(client.get_metric_history(read_phases(run)["one"][0].mlflow_run_id, "rung_f1")) == 2


def test_a_deleted_experiment_blocks_neither_its_run_nor_its_name(plan_of):
    run = carry_out(plan_of(1), run_in_process)
    client, (first,) = mlflow_runs(run.home.path)
    client.delete_experiment(first.info.experiment_id)
    carry_out(plan_of(2), run_in_process)
    assert len(mlflow_runs(run.home.path)[1]) == 2
    client.delete_experiment(first.info.experiment_id)
    shutil.rmtree(run.home.run_folder(run.name))
    carry_out(plan_of(3), run_in_process)
    assert len(mlflow_runs(run.home.path)[1]) == 3


def test_time_left_counts_on_pruning_and_leaves_set_up_out(plan_of):
    assert CostModel([10, 20, 70]).seconds_from(0, survival=0.5) == 10 + 20 / 2 + 70 / 4
    phase = open_phase(plan_of(1))
    phase.next_job()
    for examples, seconds in [(100, 60), (420, 3.2)]:
        assert phase.seconds_left() is None
        phase.record(0, replace(rung(1, examples), kind="progress", seconds=seconds))
    assert phase.seconds_left() == pytest.approx((phase.stops[-1] - 420) / 100, abs=0.1)


def test_trials_go_in_order_to_whichever_worker_comes_and_none_begins_while_it_waits(plan_of, monkeypatch):
    phase, watchdog = open_phase(plan_of(3)), Watchdog(Capacity({}, [Node(1, 0)] * 8), Admission({}))
    monkeypatch.setattr(watchdog, "look_at_nodes", lambda: None)
    searcher = StudySearcher(phase, Workers(8, 1, 0), watchdog)
    assert [bool(searcher.suggest(name)) for name in "abcd"] == [True, True, True, False]
    assert not phase.study.trials
    searcher.job_for("c"), searcher.job_for("a")
    assert searcher.numbers == {"c": 0, "a": 1}
    searcher.on_trial_complete("c", error=True)
    searcher.job_for("b")
    assert searcher.numbers == {"a": 1, "b": 0}
    with pytest.raises(SearchFailed, match="cannot start a worker"):
        for name in "uvwxyz":
            searcher.suggest(name)
            searcher.on_trial_complete(name, error=True)


def test_an_artifact_store_that_fails_keeps_no_score_from_mlflow(plan_of, home, capsys):
    (home / "artifacts").write_text("not a folder")
    carry_out(plan_of(3, one={"first_rung": None}), run_in_process)
    assert "not every config.json" in capsys.readouterr().err
    assert [(run.info.status, "f1" in run.data.metrics) for run in mlflow_runs(home)[1]] == [("FINISHED", True)] * 3
