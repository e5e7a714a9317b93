"""`train` and `leaderboard`, and what a run refuses."""

import csv
import json
import shutil

import pytest

from pipeline.store.runs import Home
from tests.support.helpers import mlflow_runs
from tests.support.toy_stage import write_search
from trainables.datasets.sources import find_source


@pytest.fixture
def train(cli, tmp_path, home):
    file = write_search(tmp_path / "toy.yaml", one={})
    return lambda *arguments: cli("train", file, "--data", "sample", *arguments)


@pytest.mark.slow
def test_train_runs_every_phase_once_and_not_again(cli, tmp_path):
    command = ("train", "electra", "--scale", "smoke", "--data", "sample", "--home", "a home, 50% é", "--json")
    result = json.loads(cli(*command)[1])
    assert [(row["phase"], row["trial"], row["state"]) for row in result["trials"]] == [
        ("pretrain", 0, "complete"),
        ("finetune", 0, "complete"),
    ]
    assert result["test"]["questions"] == 12
    assert json.loads(cli(*command)[1]) == result
    assert [path.name for path in tmp_path.iterdir()] == ["a home, 50% é"]


def test_leaderboard_shows_the_latest_run_in_every_format(cli, train):
    train("--name", "first")
    train("--name", "second", "--set", "quality=0.25")
    assert "60.25" in cli("leaderboard")[1]
    (row,) = json.loads(cli("leaderboard", "first", "--json")[1])
    (line,) = csv.DictReader(cli("leaderboard", "first", "--csv")[1].splitlines())
    assert (row["metrics"]["f1"], row["params"]) == (60.5, {"quality": 0.5})
    assert (line["f1"], line["params.quality"], line["mlflow_run_id"]) == ("60.5", "0.5", row["mlflow_run_id"])
    assert "Did you mean 'first'?" in cli("leaderboard", "frist")[2]


@pytest.mark.parametrize("command", ["leaderboard", "ui"])
def test_an_empty_home_is_bad_input_and_stays_absent(cli, tmp_path, command):
    status, _, err = cli(command)
    assert (status, "holds no runs" in err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (["--set", "quality={low: 0, high: 2}"], "phases.one.space.quality.high = 1.0 (now 2.0)"),
        (["--seed", "1"], "seed = 0 (now 1)"),
        (["--scale", "paper"], "(now paper)"),
        (["--data", "edited.json"], "other data"),
        (["--storage", "other"], "keeps its models in"),
    ],
)
def test_a_changed_run_is_refused_with_the_difference(train, tmp_path, change, expected):
    (tmp_path / "edited.json").write_text(find_source("sample").files["all"].read_text().replace("two", "ten"))
    train()
    status, _, err = train(*change)
    assert status == 2
    assert expected in err


def test_a_run_goes_on_after_a_release_adds_a_setting(train, tmp_path):
    train()
    run = Home(tmp_path / "spantune-runs").find_run("toy")
    del run.record.definition.phases["one"].config["hold"]
    run.save()
    assert train()[0] == 0
    assert train("--set", "hold=0.5")[0] == 2


def test_a_second_driver_is_refused(train, tmp_path):
    with Home(tmp_path / "spantune-runs").lock_run("toy"):
        status, _, err = train()
    assert (status, "in use by another process" in err) == (2, True)


def test_a_phase_with_no_result_fails_with_the_cause(train, tmp_path):
    status, _, err = train("--set", "fate=raise")
    assert (status, "KeyError: 'a plain bug'" in err) == (1, True)
    (run,) = mlflow_runs(tmp_path / "spantune-runs")[1]
    assert (run.info.status, run.data.tags["state"]) == ("FAILED", "failed")


def test_a_home_can_be_moved(cli, train, tmp_path):
    train()
    shutil.move(tmp_path / "spantune-runs", tmp_path / "moved")
    assert json.loads(train("--home", "moved", "--json")[1])["model"].startswith(str(tmp_path / "moved"))


def test_a_moved_home_never_writes_to_its_old_place(train, tmp_path):
    arguments = ("--set", "fate=raise")
    train(*arguments)
    shutil.move(tmp_path / "spantune-runs", tmp_path / "moved")
    train("--home", "moved", *arguments)
    assert len(mlflow_runs(tmp_path / "moved")[1]) == 2
    assert not (tmp_path / "spantune-runs").exists()


def test_a_phase_that_came_to_nothing_is_tried_again(train, tmp_path):
    arguments = ("--set", "fate=unlucky", "--set", f"gate={tmp_path / 'space'}")
    assert train(*arguments)[0] == 1
    (tmp_path / "space").touch()
    assert train(*arguments)[0] == 0


@pytest.mark.parametrize("file", ["runs/toy/study.db", "runs/toy/run.json"])
def test_a_damaged_run_is_named(cli, train, tmp_path, file):
    train()
    for part in (tmp_path / "spantune-runs").glob(f"{file}*"):
        part.unlink()
    (tmp_path / "spantune-runs" / file).write_text("damaged" * 999)
    status, _, err = cli("leaderboard")
    assert (status, file in err) == (2, True)


def test_predict_tells_which_word_was_read_as_no_answer(cli, tiny_download, tmp_path):
    rows = [f"Ada wrote book {n}.,Who wrote book {n}?,Ada\nAda wrote book {n}.,Who read it?,N/A" for n in range(20)]
    (tmp_path / "asked.csv").write_text("\n".join(["context,question,answer", *rows]))
    status, _, err = cli("predict", tiny_download, tmp_path / "asked.csv", "--split", "train")
    assert (status, "read as no answer" in err) == (0, True)
