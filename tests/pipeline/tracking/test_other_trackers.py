"""Trackers that cannot run here, each with a stand-in on SQLite."""

import shutil
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._tracking_service.utils import _tracking_store_registry

from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.store.runs import Home, sqlite_uri
from pipeline.store.tracker import Tracker
from pipeline.tracking import connecting
from pipeline.tracking.mirror import catch_up
from tests.support.exporting import phase
from tests.support.exports import refused
from tests.support.helpers import mlflow_runs
from tests.support.toy_stage import write_search

AZURE = "azureml://127.0.0.1/mlflow/v1.0/workspaces/mine"


@pytest.fixture
def database(tmp_path, empty_mlflow_db, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where a store with no artifact root of its own puts them
    (tmp_path / "c#").mkdir()
    return sqlite_uri(Path(shutil.copy(empty_mlflow_db, tmp_path / "c#")))


def test_a_database_under_a_hash_sign_is_remembered_whole(plan_of, home, database):
    carry_out(plan_of(1, "--tracking-uri", database), run_in_process)
    assert Home(home).find_run(None).record.tracking_uri == database
    carry_out(plan_of(2), run_in_process)
    assert len(mlflow_runs(database)[1]) == 2


@pytest.mark.parametrize(
    ("address", "stored", "name"),
    [
        ("databricks", "databricks", "/Shared/toy"),
        ("databricks://work", "databricks://work", "/Shared/toy"),
        ("mysql+pymysql://ada:s3cr3t@127.0.0.1/db", "mysql+pymysql://ada@127.0.0.1/db", "toy"),
    ],
)
def test_an_inherited_address_goes_to_mlflows_client(plan_of, database, monkeypatch, address, stored, name):
    asked = []
    monkeypatch.setattr(connecting, "create_engine", MagicMock())
    monkeypatch.setattr(connecting, "MlflowClient", lambda uri, **_: asked.append(uri) or MlflowClient(database))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    run = carry_out(plan_of(2), run_in_process)
    assert (set(asked), run.record.tracking_uri) == ({address}, stored)
    assert catch_up(run).name == name
    assert len(mlflow_runs(database)[1]) == 2


def test_a_store_that_silently_keeps_its_files_does_not_pass_for_emptied(cli, plan_of, database, monkeypatch):
    monkeypatch.setattr(connecting, "MlflowClient", lambda *_, **__: MlflowClient(database, database))
    # The stores of Databricks inherit this method, which does nothing.
    monkeypatch.setattr(LocalArtifactRepository, "delete_artifacts", ArtifactRepository.delete_artifacts)
    run = carry_out(plan_of(1, "--tracking-uri", "databricks"), run_in_process)
    assert "does not let MLflow delete the run's files" in refused(cli("remove", run.name))
    status, _, err = cli("remove", run.name, "--force")
    assert (status, "does not let MLflow delete" in err, run.trials_folder.exists()) == (0, True, False)


@pytest.mark.parametrize(
    ("address", "remedy"), [(AZURE, "pip install azureml-mlflow"), ("mysql://127.0.0.1/db", "pip install pymysql")]
)
def test_a_missing_plugin_or_driver_is_named_and_costs_no_trial(cli, tmp_path, address, remedy):
    file = write_search(tmp_path / "toy.yaml", one={})
    status, _, err = cli("train", file, "--data", "sample", "--tracking-uri", address)
    assert status == 0
    assert remedy in err


@pytest.mark.slow
def test_a_tracker_without_a_registry_is_said_to_lack_it_once(cli, home, database, tmp_path, monkeypatch):
    store = SqlAlchemyStore(database, str(tmp_path / "cloud"))
    monkeypatch.setitem(_tracking_store_registry._registry, "azureml", lambda **_: store)
    file = write_search(tmp_path / "toy.yaml", one=phase("scratch", examples=16) | {"space": {}})
    train = ["train", file, "--data", "sample", "--scale", "smoke", "--tracking-uri", f"{AZURE}-with-plugin"]
    results = [cli(*train), cli(*train), cli("ui")]
    assert [status for status, _, _ in results] == [0, 0, 0]
    assert [err.count("does not register the winner's model") for _, _, err in results] == [1, 0, 0]
    assert not [err for _, _, err in results if "behind" in err]
    assert "Open the experiment 'toy' there" in results[2][2]
    assert list((tmp_path / "cloud").rglob("report.html"))


def test_a_folder_is_a_tracker_only_where_mlflow_allows_it(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    assert Tracker.parse(str(tmp_path)).stored == Tracker.parse(tmp_path.as_uri()).stored == tmp_path.as_uri()
