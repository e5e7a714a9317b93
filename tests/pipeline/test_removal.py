"""`spantune remove`."""

import json
import shutil

import pytest
from mlflow import MlflowClient

from pipeline.store.runs import Home
from tests.support.exports import refused
from tests.support.helpers import TINY_MODEL, assert_mlflow_matches, mlflow_runs
from tests.support.toy_stage import write_search

TINY = {"stage": "scratch", "space": {}, "config": TINY_MODEL | {"examples": 16, "batch_size": 8}}
CHILD = {"stage": "tests.support.toy_stage:ToyChild", "inputs": {"parent": "run:first"}}


@pytest.fixture
def make(cli, tmp_path, home, without_ray):
    def make(name, *options, command="train", **phase):
        file = write_search(tmp_path / f"{name}.yaml", one=phase)
        status, _, err = cli(command, file, "--data", "sample", *options)
        assert status == 0, err
        return Home(home).find_run(name)

    return make


def files_of(folder):
    passing = (".lock", ".db-wal", ".db-shm")
    paths = {path.relative_to(folder) for path in folder.rglob("*") if path.suffix not in passing}
    return {path for path in paths if "cache" not in path.parts}


def test_a_run_goes_with_its_models_and_records_and_its_name_is_free_again(cli, make, home):
    make("mine-2")
    before, rows = files_of(home), json.loads(cli("leaderboard", "--json")[1])
    make("mine", command="search", **TINY)
    client = MlflowClient(Home(home).tracking_uri, Home(home).tracking_uri)
    assert [model.name for model in client.search_registered_models()] == ["mine"]
    status, out, _ = cli("remove", "mine")
    assert (status, out.startswith("Removed run 'mine', which freed ")) == (0, True)
    assert files_of(home) == before
    assert (client.search_registered_models(), client.search_model_versions()) == ([], [])
    assert_mlflow_matches(home, rows)
    make("mine")
    assert {experiment.name for experiment in client.search_experiments()} == {"Default", "mine", "mine-2"}


def test_a_run_that_another_needs_stays_unless_both_go_or_it_is_forced(cli, make, home, tmp_path):
    make("first"), make("second", **CHILD), make("third")
    assert "run 'second' builds on 'first'" in refused(cli("remove", "third", "first"))
    assert len(Home(home).run_names()) == 3
    assert cli("remove", "first", "second")[0] == 0
    make("first"), make("second", **CHILD)
    assert cli("remove", "first", "--force")[0] == 0
    assert (Home(home).run_names(), cli("leaderboard", "second")[0]) == (["third", "second"], 0)


def test_what_cannot_be_removed_whole_is_left_whole(cli, make, home, tmp_path, free_port):
    run = make("mine", "--storage", "disk")
    assert "name a run" in refused(cli("remove"))
    assert "no run is named 'mien'" in refused(cli("remove", "mine", "mien"))
    assert "cannot name a run" in refused(cli("remove", ".."))
    with run.home.lock_run("mine"):
        assert "in use" in refused(cli("remove", "mine", "--force"))
        assert "in use" in refused(cli("remove", "--cache", "--storage", "disk"))
    (tmp_path / "disk").rename(tmp_path / "unmounted")
    assert "which is not there" in refused(cli("remove", "mine"))
    (tmp_path / "unmounted").rename(tmp_path / "disk")
    down = ("remove", "mine", "--tracking-uri", f"http://127.0.0.1:{free_port}")
    assert "nothing answers there" in refused(cli(*down))
    assert (run.trials_folder.is_dir(), len(mlflow_runs(home)[1])) == (True, 1)
    status, _, err = cli(*down, "--force")
    assert (status, "records stay in MLflow" in err, run.trials_folder.exists()) == (0, True, False)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_a_run_whose_record_is_lost_can_be_removed(cli, make, home, damage):
    run, other = make("mine"), make("mine-2")
    damage(home / "runs/mine/run.json")
    assert cli("remove", "mine")[0] == 0
    assert (list((home / "storage/trials").iterdir()), len(mlflow_runs(home)[1])) == ([other.trials_folder], 1)
    assert not run.study_file.parent.exists()


def test_freeing_the_cache_keeps_what_cannot_be_made_again(cli, make, home, tmp_path):
    first = make("first", **TINY)
    second = TINY | {"config": TINY["config"] | {"model": "run:first"}}
    starting_model = make("second", **second).record.definition.resources["run:first"]
    shutil.rmtree(first.data_copy)  # as in a run of format 1
    (home / "storage/cache/notes.txt").write_text("the user's own")
    status, out, _ = cli("remove", "--cache")
    assert (status, "Kept 1 starting model" in out) == (0, True)
    assert {path.name for path in (home / "storage/cache").iterdir()} == {"notes.txt", starting_model}
    assert len(first.dataset.split("dev").questions) == first.record.data_counts["dev"]["questions"]
    assert cli("remove", "first")[0] == 0
    make("second", **second)
    assert cli("export", "second", "shipped")[0] == 0
    assert cli("remove", "second")[0] == 0
    assert {path.name for path in (home / "storage").glob("*/*")} == {"notes.txt"}


def test_the_cache_of_another_homes_runs_is_freed_only_by_force_and_keeps_its_models(cli, make, home):
    make("mine")
    (home / "storage/cache/model-0123456789abcdef").mkdir()
    elsewhere = ("remove", "--cache", "--home", "other", "--storage", home / "storage")
    assert "holds the run mine-" in refused(cli(*elsewhere))
    assert cli(*elsewhere, "--force")[0] == 0
    assert [path.name for path in (home / "storage/cache").iterdir()] == ["model-0123456789abcdef"]


def test_removing_a_copy_leaves_the_models_and_records_of_the_original(cli, make, home, tmp_path):
    run = make("mine", "--storage", "disk")
    shutil.copytree(home, tmp_path / "copy")
    shutil.copytree(home / "runs/mine", home / "runs/backup")
    assert (cli("remove", "backup")[0], cli("remove", "mine", "--home", "copy")[0]) == (0, 0)
    assert (run.existing_model("one", 0).is_dir(), len(mlflow_runs(home)[1])) == (True, 1)
    assert (Home(tmp_path / "copy").run_names(), mlflow_runs(tmp_path / "copy")[1]) == ([], [])
    assert (cli("remove", "mine")[0], run.trials_folder.exists()) == (0, False)


def test_a_newer_run_is_not_taken_for_a_damaged_one_and_a_link_is_not_followed(cli, make, home, tmp_path):
    run, record = make("mine"), home / "runs/mine/run.json"
    sound = record.read_text()
    record.write_text(json.dumps(json.loads(sound) | {"format": 99}))
    assert "Upgrade Spantune" in refused(cli("remove", "mine"))
    record.write_text(sound)
    run.trials_folder.symlink_to(run.trials_folder.rename(tmp_path / "moved"))
    assert (cli("remove", "mine", "--cache")[0], run.trials_folder.is_symlink()) == (0, False)
    assert (tmp_path / "moved/one/0/model").is_dir()
