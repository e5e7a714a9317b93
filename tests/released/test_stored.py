"""What users stored with a release opens, whole, and goes on."""

import csv
import json
import shutil
import tarfile

import pytest

from tests.released.conftest import RELEASES, for_each
from tests.support.helpers import assert_mlflow_matches, finish, start

pytestmark = pytest.mark.slow


def rows_of(cli, name):
    return json.loads(cli("leaderboard", name, "--json", "--home=home")[1])


def by_name(rows):
    return {(row["phase"], row["trial"]): row for row in rows}


def assert_kept(rows, before):
    """A row may gain keys, and MLflow gives new ids when it is filled again."""
    for key, old in by_name(before).items():
        kept = {name: value for name, value in old.items() if name != "mlflow_run_id"}
        assert {name: by_name(rows)[key][name] for name in kept} == kept


def assert_same_answers(found, expected, stored):
    assert any(each["answer"] for each in expected)
    assert [(each["answer"], each["start"], each["end"]) for each in found] == [
        (each["answer"], each["start"], each["end"]) for each in expected
    ]
    with (stored / "questions.csv").open(encoding="utf-8", newline="") as file:
        contexts = [row["context"].lower() for row in csv.DictReader(file)]
    for new, old, context in zip(found, expected, contexts, strict=True):
        gain = new["confidence"] - old["confidence"]
        # Without a calibration, an answer that stands twice is no longer its own rival.
        stands_twice = new["answer"] and context.count(new["answer"].lower()) > 1
        assert abs(gain) < 1e-3 or (stands_twice and gain > 0)


def answers_of(cli, stored, model):
    status, _, err = cli("predict", model, "questions.csv", "--details=details.jsonl", "--overwrite")
    assert status == 0, err
    return [json.loads(line) for line in (stored / "details.jsonl").read_text().splitlines()]


@for_each(lambda release: release.runs)
def test_a_run_shows_the_same_leaderboard_and_can_be_reported(cli, release, stored, name):
    rows = rows_of(cli, name)
    assert list(by_name(rows)) == list(by_name(release.leaderboards[name]))
    assert_kept(rows, release.leaderboards[name])
    assert cli("report", name, "--home=home")[0] == 0
    page = (stored / f"{name}-report.html").read_text()
    assert f"{rows[0]['metrics']['f1']:.2f}" in page
    assert ("Rightly abstained" in page) == (name != "own")


def test_the_verdict_and_the_test_scores_are_kept(cli, stored):
    record = json.loads((stored / "home/runs/finished/run.json").read_text())
    cli("report", "finished", "--home=home")
    page = (stored / "finished-report.html").read_text()
    (scores,) = record["test_scores"].values()
    assert f"{record['verdict']['gain']:+.2f}" in page
    assert f"{scores['em']:.2f}" in page


@for_each(lambda release: release.exports)
def test_an_export_gives_the_same_answers_and_so_does_a_new_one_of_its_run(cli, release, stored, name):
    run, *options = release.exports[name]
    assert_same_answers(answers_of(cli, stored, f"exports/{name}"), release.answers[name], stored)
    if not options:  # an int8 export is quantised anew, and better
        assert cli("export", run, f"exports/{name}", "--overwrite", "--home=home")[0] == 0
        assert_same_answers(answers_of(cli, stored, f"exports/{name}"), release.answers[name], stored)


def test_a_logged_model_gives_the_same_answers_on_todays_code(release, stored):
    import mlflow
    import pandas as pd

    table = pd.read_csv(stored / "questions.csv")[["question", "context"]]
    found = mlflow.pyfunc.load_model(str(stored / "logged")).predict(table)
    assert list(found) == ["answer", "start", "end", "confidence"]
    assert_same_answers(found.to_dict("records"), release.answers["hub"], stored)


@for_each(lambda release: [name for name in release.runs if name not in ("stopped", "paused")])
def test_a_finished_runs_command_trains_nothing_again(cli, release, stored, without_ray, name):
    status, _, err = cli(*release.runs[name], f"--name={name}")
    assert status == 0, err
    assert len([row for row in rows_of(cli, name) if row["phase"] != "input"]) == len(release.leaderboards[name])
    assert_kept(rows_of(cli, name), release.leaderboards[name])


def test_every_run_keeps_its_winner_its_scores_and_its_verdict(cli, tmp_path):
    release = next(each for each in RELEASES if each.name == "7280e6b")
    with tarfile.open(release.archive) as archive:
        archive.extractall(tmp_path, filter="data")
    # That release had another name for the download.
    listing = json.loads(json.dumps(release.listing).replace("the best untrained reader", "the downloaded model"))
    assert {row["run"]: row for row in json.loads(cli("compare", "--json", "--home=home")[1])} == listing


@for_each(lambda release: {"paused"} & release.runs.keys())
def test_a_paused_trial_is_taken_to_an_end(cli, release, stored, without_ray, name):
    assert "paused" in cli("leaderboard", name, "--home=home")[1]
    status, _, err = cli(*release.runs[name], f"--name={name}")
    assert status == 0, err
    rows, before = by_name(rows_of(cli, name)), by_name(release.leaderboards[name])
    assert (len(rows), {row["state"] for row in rows.values()}) == (4, {"complete", "pruned"})
    assert all(rows[key]["params"] == row["params"] for key, row in before.items())


def assert_resumed(rows, release):
    before, expected = by_name(release.leaderboards["stopped"]), by_name(release.resumed)
    assert_kept(rows, [row for row in before.values() if row["state"] != "running"])
    assert by_name(rows).keys() == expected.keys()
    for key in (key for key, row in before.items() if row["state"] == "running"):
        assert by_name(rows)[key]["params"] == before[key]["params"]
        assert by_name(rows)[key]["state"] in ("complete", "pruned")


# Starting Ray is slow, and the older format meets nothing there that the tests below leave out.
@pytest.mark.parametrize("release", [each for each in RELEASES if each.name == "7280e6b"], ids=["7280e6b"])
def test_an_interrupted_run_goes_on_through_ray(cli, release, stored):
    finish(start(*release.runs["stopped"], "--name=stopped", cwd=stored))
    assert_resumed(rows := rows_of(cli, "stopped"), release)
    assert_mlflow_matches(stored / "home", rows)


def test_an_interrupted_trial_goes_on_from_its_checkpoint(cli, release, stored, without_ray, monkeypatch):
    from trainables.training.loop import Trainer

    steps, take_step = [], Trainer.take_step
    monkeypatch.setattr(Trainer, "take_step", lambda self, *rest: steps.append(self.step) or take_step(self, *rest))
    assert cli(*release.runs["stopped"], "--name=stopped")[0] == 0
    new_trials = len(rows_of(cli, "stopped")) - len(release.leaderboards["stopped"])
    assert len(steps) > steps.count(0) == new_trials


def test_a_run_goes_on_without_its_cache(cli, release, stored, without_ray):
    shutil.rmtree(stored / "home/storage/cache")
    status, _, err = cli(*release.runs["stopped"], "--name=stopped")
    assert status == 0, err
    assert_resumed(rows_of(cli, "stopped"), release)


@pytest.mark.parametrize(("name", "trials"), [("finished", 4), ("words", 2), ("hub", 2), ("together", 5), ("own", 7)])
def test_a_run_can_be_extended(cli, release, stored, without_ray, name, trials):
    status, _, err = cli("search", *release.runs[name][1:], f"--name={name}", f"--trials={trials}")
    assert status == 0, err
    rows, before = rows_of(cli, name), release.leaderboards[name]
    before = [row for row in before if name == "together" or row["phase"] != "ensemble"]
    assert sum(row["phase"] == before[-1]["phase"] for row in rows) == trials
    assert {row["state"] for row in rows} <= {"complete", "pruned"}
    assert_kept(rows, [row for row in before if row["phase"] == before[0]["phase"]])


def test_a_run_goes_on_although_its_built_in_search_and_the_readers_have_changed(
    cli, release, stored, without_ray, monkeypatch
):
    from pipeline.plan import resuming
    from search_spaces import loading
    from trainables.datasets import dataset

    (stored / "changed.yaml").write_text("phases: {other: {stage: bidaf}}")
    changed = dict.fromkeys(loading.built_in_searches(), stored / "changed.yaml")
    for module in (loading, resuming):
        monkeypatch.setattr(module, "built_in_searches", lambda: changed)
    monkeypatch.setattr(dataset, "READER_VERSION", dataset.READER_VERSION + 1)
    assert release.runs["stopped"][1] in changed
    for _ in range(2):
        status, _, err = cli(*release.runs["stopped"], "--name=stopped")
        assert status == 0, err
        assert_resumed(rows_of(cli, "stopped"), release)
