"""`train` and `leaderboard`, and what a run refuses."""

import csv
import json
import shutil

import pytest

from pipeline.store.runs import Home
from tests.helpers import mlflow_runs
from tests.toy_stage import write_search
from trainables.data.sources import find_source


@pytest.fixture
def train(cli, tmp_path):
    file = write_search(tmp_path / "toy.yaml", one={})
    return lambda *arguments: cli("train", file, "--data", "sample", *arguments)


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
