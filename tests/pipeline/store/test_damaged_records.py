"""A run's own records, damaged or read-only. They cannot be made again, so the user is told which file it is."""

import gc
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from benchmarks.faults.damage import HARMS, PAGE_BYTES
from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from tests.support.exporting import contents, new_home, phase, train
from tests.support.exports import refused
from tests.support.helpers import ROOT, mlflow_runs, unused_port
from tests.support.toy_stage import write_search
from trainables.core.errors import InputError

HARMS = HARMS | {"emptied": lambda file: file.write_bytes(b"")}
TOY = ("train", "search.yaml", "--scale=smoke", "--name=toy")


@pytest.fixture(scope="module")
def sound(tmp_path_factory, empty_mlflow_db):
    home = new_home(tmp_path_factory.mktemp("sound"), empty_mlflow_db)
    # The setting is long, so that it overflows into pages of its own.
    train(home, "toy", "sample", one={"stage": "tests.support.toy_stage:Toy", "config": {"fate": "x" * 9000}})
    gc.collect()  # closes the study, which then holds all that its log did
    with closing(sqlite3.connect(home / "runs/toy/study.db")) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return home


@pytest.fixture
def home(sound, tmp_path):
    shutil.copy(sound.parent / "search.yaml", tmp_path)
    return shutil.copytree(sound, tmp_path / "spantune-runs", ignore=shutil.ignore_patterns("*-wal", "*-shm"))


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", ["run.json", "study.db"])
def test_a_damaged_record_is_named_and_left_as_it_is(cli, home, name, harm):
    HARMS[harm](file := home / "runs/toy" / name)
    before = file.exists() and file.read_bytes()
    for command in (["leaderboard"], ["report", "toy"], ["best"], ["compare", "toy"], [*TOY, "--data=sample"]):
        status, out, err = cli(*command)
        assert (status, out, str(file) in err.splitlines()[-1]) == (2, "", True), err
    assert str(file) in json.loads(cli("compare", "--json")[1])[0]["error"]
    assert (file.exists() and file.read_bytes()) == before


def test_no_zeroed_page_of_a_study_goes_unnoticed(home):
    run = Home(home).find_run("toy")
    whole = run.study_file.read_bytes()
    for start in range(0, len(whole), PAGE_BYTES):
        run.study_file.write_bytes(whole[:start] + bytes(PAGE_BYTES) + whole[start + PAGE_BYTES :])
        with pytest.raises(InputError, match=r"study\.db is damaged"):
            read_phases(run)


def test_a_study_that_lacks_the_runs_trials_is_refused(cli, home):
    write_search(home.parent / "other.yaml", other={})
    assert cli("train", "other.yaml", "--data=sample")[0] == 0
    other, own = (sqlite3.connect(home / "runs" / name / "study.db") for name in ("other", "toy"))
    with closing(other), closing(own):
        other.backup(own)
    assert "study.db is without some of the run's trials" in refused(cli("leaderboard", "toy"))


def test_a_search_on_other_data_does_not_adopt_a_study_that_lost_its_record(cli, home, dev_is_train_folder):
    (home / "runs/toy/run.json").unlink()
    assert "run.json is missing" in refused(cli(*TOY, "--data", dev_is_train_folder))
    shutil.rmtree(home / "runs/toy")  # as the message advises
    assert cli(*TOY, "--data", dev_is_train_folder)[0] == 0


@pytest.mark.parametrize("harm", ["truncated", "zeroed"])
def test_a_damaged_mlflow_database_is_named_and_stops_no_search(cli, home, harm):
    HARMS[harm](file := home / "mlflow.db")
    before = file.read_bytes()
    for command, expected in ((["ui", "--port", unused_port()], 1), ([*TOY, "--data=sample"], 0)):
        status, _, err = cli(*command)
        assert (status, str(file) in err, "mlflow.db is damaged" in err) == (expected, True, True), err
    assert file.read_bytes() == before


def test_the_tables_of_another_mlflow_stop_no_search_and_the_way_on_is_named(cli, home):
    with closing(sqlite3.connect(home / "mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'another'")
    for command, expected in ((["ui", "--port", unused_port()], 1), ([*TOY, "--data=sample"], 0)):
        status, _, err = cli(*command)
        assert (status, "run `mlflow db upgrade` with this address" in err) == (expected, True), err


def test_an_empty_mlflow_database_is_filled_again(cli, home):
    (home / "mlflow.db").write_bytes(b"")
    status, _, err = cli(*TOY, "--data=sample")
    assert (status, "mlflow.db is empty, so it is made again" in err, len(mlflow_runs(home)[1])) == (0, True, 1)


READER = """
import os, sys
from pipeline.cli import main
from pipeline.store.runs import Home
from pathlib import Path

assert not os.access("home/runs/real", os.W_OK)
for name in ("real", "logged", "killed"):
    assert main(["leaderboard", name, "--home=home", "--csv"]) == 0
assert [Home(Path("home")).find_run(name).has_driver() for name in ("real", "killed")] == [True, False]
assert main(["report", "real", "--home=home"]) == 0
assert main(["export", "real", "model", "--home=home"]) == 0
assert main(["train", "search.yaml", "--name=real", "--data=sample", "--home=home"]) == 2
"""


def test_a_read_only_home_can_be_shown_reported_and_exported(cli, tmp_path, empty_mlflow_db):
    home = new_home(tmp_path, empty_mlflow_db)
    train(home, "real", "sample", "--set=max_questions=20", only=phase("scratch", examples=16))
    gc.collect()
    # Two copies whose last write is only in SQLite's log: one as a kill leaves it, and one without the log's index.
    with closing(sqlite3.connect(home / "runs/real/study.db", isolation_level=None)) as connection:
        connection.execute("UPDATE trial_user_attributes SET value_json = replace(value_json, 'megabytes', 'size')")
        shutil.copytree(home / "runs/real", home / "runs/killed")
        shutil.copytree(home / "runs/real", home / "runs/logged", ignore=shutil.ignore_patterns("*-shm"))
        connection.execute("UPDATE trial_user_attributes SET value_json = replace(value_json, '\"size', '\"megabytes')")
    assert not (home / "runs/real/study.db-wal").exists()
    # Root writes anywhere, unless it gives that right up.
    as_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    with Home(home).lock_run("real"):
        before = contents(home)
        subprocess.run(["chmod", "-R", "a-w", home], check=True)
        try:
            command, settings = [*as_user, sys.executable, "-c", READER], os.environ | {"PYTHONPATH": str(ROOT)}
            ended = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True, check=False)
        finally:
            subprocess.run(["chmod", "-R", "u+w", home], check=True)
        assert ended.returncode == 0, ended.stderr
        assert contents(home) == before
    assert [ended.stdout.count(word) for word in ("megabytes", ",size")] == [1, 2]
    assert "Rightly abstained" in (tmp_path / "real-report.html").read_text()
    assert cli("predict", "model", "--question=Who?", "--context=Ada wrote it.")[0] == 0
