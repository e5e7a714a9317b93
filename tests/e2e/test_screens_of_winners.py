"""The terminal, MLflow and the report agree on the winner when another model competes with the best trial."""

import json
import shutil
from dataclasses import replace

import pytest

from pipeline.engine import ensembling
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.report.page import render_report
from pipeline.store.winner import run_winner
from pipeline.tracking.mirror import catch_up
from pipeline.tracking.view import NOTE_TAG
from pipeline.tracking.winners import render_winners
from pipeline.views.leaderboard import metric_text
from tests.support.helpers import TINY_MODEL, assert_mlflow_matches, mlflow_runs
from tests.support.report_runs import Page
from trainables.core.job import Job

pytestmark = pytest.mark.slow


def assert_every_screen_shows(name, run, cli):
    rows = json.loads(cli("leaderboard", "--json")[1])
    [row] = [row for row in rows if f"{row['phase']}-{row['trial']}" == name]
    assert_mlflow_matches(run.home.path, rows)
    client = mlflow_runs(run.home.path)[0]
    assert client.get_model_version_by_alias("toy", "winner").run_id == row["mlflow_run_id"]
    assert client.get_run(row["mlflow_run_id"]).data.tags["current"] == "true"
    assert f"The winner is {name}," in client.get_experiment_by_name("toy").tags[NOTE_TAG]
    assert metric_text("latency_ms", row["metrics"]["latency_ms"]) in cli("leaderboard")[1].split()
    page = Page(render_report(run))
    assert f"The winner: {name}" in page.text
    assert f"winner: {name}" in page.text.partition("F1 against latency")[2]
    test_f1 = f"{run.record.test_scores[run_winner(run).key]['f1']:.2f}"
    assert [page.row("F1")[at] for at in (0, -2)] == [f"{row['metrics']['f1']:.2f}", test_f1]
    assert f"Winner {test_f1} F1 on test" in page.text
    [shown] = [cells for cells in page.rows if cells[1:2] in (["winner"], ["winner*"])]
    assert test_f1 in shown
    assert "It was fitted on these same questions." in page.text
    return page


def test_a_download_that_training_did_not_beat(plan_of, tiny_download, cli):
    reading = {"model": str(tiny_download), "window_length": 256, "stride": 128, "cpu_bf16": False}
    training = reading | {"examples": 8, "batch_size": 8, "learning_rate": 1e-30}
    plan = plan_of(
        1,
        untrained={"stage": "untrained", "config": reading, "space": {}},
        tuned={"stage": "hub", "first_rung": None, "config": training, "space": {}},
    )
    page = assert_every_screen_shows("untrained-0", carry_out(plan, run_in_process, logs_results=True), cli)
    assert "Training did not help, so the download wins" in page.text
    assert "F1 on dev against the downloaded model" in page.text


def test_a_refit_also_after_the_database_is_lost(plan_of, home, cli, empty_mlflow_db):
    one = {"stage": "scratch", "first_rung": None, "config": TINY_MODEL | {"examples": 16}, "space": {}}
    run = carry_out(plan_of(1, "--refit", one=one), run_in_process)
    shutil.copy(empty_mlflow_db, home)
    catch_up(run)
    page = assert_every_screen_shows("refit-0", run, cli)
    assert "It has the settings of one-0, trained again" in page.text
    assert "F1 on test" in page.text and "F1 on dev" not in page.text  # It has learned dev.
    run.record.test_scores = {}
    run.save()
    assert "refit-0, with the scores of one-0" in render_winners(run.home, {})


def test_an_ensemble_that_scores_no_higher_is_on_no_leaderboard(plan_of, all_alike_folder, home, cli, monkeypatch):
    def run_job(job):
        """No tiny model can be relied on to gain or lose, so the F1 on dev is set."""
        for report in real_run(job):
            yield replace(report, metrics=report.metrics | {"f1": 90.0}) if report.kind == "complete" else report

    real_run, judge = Job.run, ensembling.held_out_gain
    monkeypatch.setattr(Job, "run", run_job)
    monkeypatch.setattr(ensembling, "held_out_gain", lambda *given: (2, judge(*given)[1] | {"is_real": True}))
    one = {"stage": "scratch", "first_rung": None, "config": TINY_MODEL | {"examples": 16}}
    one |= {"space": {"learning_rate": [0.01]}}
    run = carry_out(plan_of(2, "--data", all_alike_folder, one=one), run_in_process)
    rows = json.loads(cli("leaderboard", "--json")[1])
    assert (run_winner(run).phase.name, [row["phase"] for row in rows]) == ("one", ["one", "one"])
    shown = {each.info.run_name: each.data.tags["current"] for each in mlflow_runs(home)[1]}
    assert shown == {"one-0": "true", "one-1": "true", "ensemble-0": "false"}
    assert_mlflow_matches(home, rows)
