"""MLflow stays true to the study through new verdicts, moves, deletions and odd names."""

import json
import os
import shutil
import signal
import threading
import time
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import mlflow
import pytest
from mlflow import MlflowClient

from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.plan.planning import make_plan
from pipeline.plan.request import SearchRequest
from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from pipeline.store.tracker import Tracker
from pipeline.store.trials import Entry, ranked
from pipeline.store.verdict import Verdict
from pipeline.tracking import app
from pipeline.tracking.deleting import delete_records
from pipeline.tracking.descriptions import as_prose
from pipeline.tracking.experiment import Experiment
from pipeline.tracking.mirror import Mirror, catch_up
from pipeline.tracking.registry import STAGE_TAG
from pipeline.tracking.saved_view import saved_view
from pipeline.tracking.view import NOTE_TAG, VIEW_TAG, as_key, order_key
from tests.support.exporting import phase, train
from tests.support.helpers import mlflow_runs, unused_port
from tests.support.report_runs import run_of, trials_of
from trainables.core.reports import Report

TINY = {"one": phase("scratch", examples=16)}


def client_of(home):
    return MlflowClient(Home(home).tracking_uri, Home(home).tracking_uri)


def search_run(home, name):
    client = client_of(home)
    experiment = client.get_experiment_by_name(name).experiment_id
    [found] = client.search_runs([experiment], "attributes.run_name = 'search'")
    return found


def winners_export(home, name):
    client = client_of(home)
    version = client.get_model_version_by_alias(name, "winner")
    folder = mlflow.artifacts.download_artifacts(client.get_model_version_download_uri(name, version.version))
    assert Path(folder).is_relative_to(home)
    return json.loads(Path(folder, "data/export.json").read_text())


def test_ctrl_c_in_the_last_round_lets_that_round_end(plan_of, monkeypatch, request):
    written = []
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores the signal.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def write_pending(mirror, is_last_round):
        if is_last_round:
            time.sleep(0.2)  # By then the driver is waiting.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.5)
            written.append("the report")

    monkeypatch.setattr(Mirror, "write_pending", write_pending)
    mirror = Mirror(plan_of(1).run)
    with pytest.raises(KeyboardInterrupt), mirror:
        pass
    assert written == ["the report"]


def test_the_search_run_holds_the_latest_verdict_and_nothing_of_earlier_ones(plan_of, home):
    run = carry_out(plan_of(2), run_in_process)
    about, figures = run.record.verdict.model_dump(), {"split": "dev", "over": "9 articles", "is_real": False}

    def mirrored(**verdict):
        run.record.verdict = Verdict(
            **about | ({**figures, "winner_f1": 60.0, "default_f1": 59.0} if verdict else {}) | verdict
        )
        catch_up(run)
        metrics = search_run(home, "toy").data.metrics
        return {name: metrics.get(f"verdict_{name}") for name in ("gain", "low", "high")}

    for verdict in ({"gain": 5.0, "low": 1.0, "high": 9.0}, {"gain": 2.0, "low": 1.5, "high": 3.0}):
        assert mirrored(**verdict) == verdict
    assert mirrored() == {"gain": None, "low": None, "high": None}


@pytest.mark.slow
def test_the_winner_and_the_report_follow_a_moved_home_a_deletion_and_a_reused_name(home, tmp_path, capsys):
    first = train(home, "mine", "sample", **TINY)
    moved = Path(shutil.move(home, tmp_path / "new #1 place"))
    catch_up(Home(moved).find_run("mine"))
    client = client_of(moved)
    assert winners_export(moved, "mine")["seed"] == 0
    assert [file.path for file in client.list_artifacts(search_run(moved, "mine").info.run_id)] == ["report.html"]
    assert [file.path for file in client.list_artifacts(first["mlflow_run_id"])] == ["config.json"]

    client.delete_run(first["mlflow_run_id"])
    client.delete_registered_model("mine")
    catch_up(Home(moved).find_run("mine"))
    version = client.get_model_version_by_alias("mine", "winner")
    assert (version.run_id, client.get_run(version.run_id).info.lifecycle_stage) == (first["mlflow_run_id"], "active")
    assert all("examples=16" in each.description for each in (version, client.get_registered_model("mine")))
    [logged] = client.search_logged_models([client.get_experiment_by_name("mine").experiment_id])
    assert logged.params["examples"] == "16"

    # An earlier release's version lacks this tag, and so is described again. The user's choice of alias stays.
    client.delete_model_version_tag("mine", version.version, STAGE_TAG)
    chosen = client.create_model_version("mine", version.source)
    client.set_registered_model_alias("mine", "winner", chosen.version)
    catch_up(Home(moved).find_run("mine"))
    assert STAGE_TAG in client.get_model_version("mine", version.version).tags
    assert client.get_model_version_by_alias("mine", "winner").version == chosen.version
    client.delete_model_version("mine", chosen.version)  # The alias goes with it.
    ours = client.get_registered_model("mine").description
    client.update_registered_model("mine", f"{ours} We serve this.")
    catch_up(Home(moved).find_run("mine"))
    assert client.get_model_version_by_alias("mine", "winner").version == version.version
    assert client.get_registered_model("mine").description == f"{ours} We serve this."
    client.update_registered_model("mine", ours)

    shutil.rmtree(moved / "runs/mine")
    second = train(moved, "mine", "sample", "--seed", 1, **TINY)
    assert winners_export(moved, "mine")["seed"] == 1
    experiment = client.get_experiment_by_name("mine")
    assert client.get_run(second["mlflow_run_id"]).info.experiment_id == experiment.experiment_id
    assert f"runs/{search_run(moved, 'mine').info.run_id}/artifacts/report.html" in experiment.tags[NOTE_TAG]
    assert client.get_run(first["mlflow_run_id"]).data.metrics["f1"] == first["metrics"]["f1"]
    assert not home.exists()
    assert "examples=16" in client.get_registered_model("mine").description
    delete_records(Tracker(Home(moved).tracking_uri), [Home(moved).find_run("mine").record.id])
    assert client.get_registered_model("mine").description == "The winners of Spantune's run mine"


@pytest.mark.slow
def test_odd_names_of_a_run_and_its_file_reach_mlflow_as_text(home, tmp_path, cli):
    data = tmp_path / os.fsdecode(b"caf\xe9 \x1b[2J ![x](y) `.json")
    shutil.copy(str(files("trainables.datasets") / "sample.json"), data)
    train(home, "हिन्दी 北京", data, **TINY)
    shown = r"caf\udce9 \x1b[2J ![x](y) `.json"
    client, [trial] = mlflow_runs(home)
    assert trial.data.tags["data"] == f"{tmp_path}/{shown}"
    assert f"on {as_prose(shown)}." in client.get_experiment_by_name("हिन्दी 北京").tags[NOTE_TAG]
    assert f"{shown} (dev)" in [each.dataset.name for each in trial.inputs.dataset_inputs]
    assert winners_export(home, "हिन्दी 北京")["run"] == "हिन्दी 北京"
    status, out, err = cli("train", tmp_path / "search.yaml", "--data", data, "--name", "हिन्दी 北京")
    assert status == 0, err
    assert all(shown in text and "\x1b" not in text and "warning: MLflow" not in text for text in (out, err))


def test_ui_fills_a_deleted_database_with_every_run_that_used_it(plan_of, home, cli, monkeypatch, empty_mlflow_db):
    for name in ("first", "second"):
        carry_out(plan_of(1, "--name", name), run_in_process)
    (home / "runs/broken").mkdir()
    (home / "runs/broken/run.json").write_text("{")
    shutil.copy(empty_mlflow_db, home)
    monkeypatch.setattr(app, "serve", lambda uri, home, port, show: show("http://127.0.0.1"))
    status, out, err = cli("ui", "--port", unused_port())
    assert (status, out) == (0, "http://127.0.0.1/winners\n"), err
    assert "MLflow may lack run 'broken'" in err
    expected = {read_phases(Home(home).find_run(name))["one"][0].mlflow_run_id for name in ("first", "second")}
    assert {each.info.run_id for each in mlflow_runs(home)[1]} == expected
    experiment = client_of(home).get_experiment_by_name("first").experiment_id
    assert cli("ui", "first", "--port", unused_port())[1].startswith(f"http://127.0.0.1/#/experiments/{experiment}/")


def test_a_setting_without_effect_is_no_parameter(plan_of, home):
    space = {"batch_size": [8, 16], "quality": {"low": 0, "high": 1}}
    conditional = {"space": space, "config": {"batch_size": 16}, "conditions": {"quality": {"batch_size": 8}}}
    carry_out(plan_of(2, one=conditional), run_in_process)
    found = {each.data.params["batch_size"]: "quality" in each.data.params for each in mlflow_runs(home)[1]}
    assert found == {"8": True, "16": False}


def test_the_leaderboard_has_a_column_for_each_members_weight(home):
    settings = ("members=[transformer:best2, bidaf]",)
    run = make_plan(SearchRequest("ensemble", data="sample", home=home, scale="smoke", settings=settings)).run
    columns = [each for each in json.loads(saved_view(run))["selectedColumns"] if each.startswith("params.")]
    assert columns == [f"params.`{key}`" for key in ("rule", "weights_1", "weights_2", "weights_3")]


def test_a_paused_trial_waits_and_any_metric_name_arrives(home):
    [trial] = trials_of([({"rate": 0.5}, 1, "running")])
    odd = {"val/loss": 1.0, "recall@5": 2.0, "recall#5": 3.0, "a//b": 4.0}
    trial = replace(trial, entries=(*trial.entries, Entry(5.0, Report("rung", 50, odd))))
    run = run_of(home, [trial], {})
    experiment, client = Experiment(run, Tracker.of(run)), client_of(home)
    for changes, status, state in (
        ({"is_paused": True}, "SCHEDULED", "paused"),
        ({}, "RUNNING", "running"),
        ({"is_paused": True}, "SCHEDULED", "paused"),
        ({"state": "pruned"}, "KILLED", "pruned"),
    ):
        found = client.get_run(experiment.write(replace(trial, **changes)))
        assert (found.info.status, found.data.tags["state"]) == (status, state)
    assert {name: found.data.metrics[as_key(name)] for name in odd} == odd
    assert as_key("val/loss") == "val/loss"
    assert "metrics.`dev_f1`" in client.get_experiment(experiment.id).tags[VIEW_TAG]


@pytest.mark.parametrize("minimizes", [False, True])
def test_the_order_tag_sorts_as_the_terminal_for_scores_of_any_sign_and_size(tmp_path, minimizes):
    trials = trials_of([({}, 0, state) for state in ["complete"] * 6 + ["pruned", "failed"]])
    info = replace(trials[0].phase, rank_by="val/loss", minimizes=minimizes)
    losses = [3.0, -1e9, 1e-12, 0.0, 250.0, -0.5, 1.0, 1.0]
    trials = [
        replace(trial, phase=info, entries=(*trial.entries, Entry(9.0, Report("complete", 100, {"val/loss": loss}))))
        for trial, loss in zip(trials, losses, strict=True)
    ]
    run = run_of(tmp_path, trials, {})
    in_mlflow = sorted(trials, key=lambda trial: order_key(run, trial))
    assert in_mlflow == ranked(trials)
    assert [trial.metrics["val/loss"] for trial in in_mlflow[:6]] == sorted(losses[:6], reverse=not minimizes)


def test_the_installed_mlflow_still_reads_the_storage_that_our_script_fills():
    scripts = Path(mlflow.__file__).parent / "server/js/build/static/js"
    code = "".join(path.read_text() for path in scripts.glob("*.js"))
    for sign in (
        '["MLflowLocalStorage",',
        '.version="1.1"',
        'getStoreForComponent("ExperimentPage"',
        '"ReactComponentState"',
        'getStoreForComponent("RunPage"',
        '"chartUIState"',
        'key:"mlflow.workflowType",version:1',
    ):
        assert sign in code, sign
