"""Fixtures: one export of each kind of winner."""

import shutil
from types import SimpleNamespace

import pytest

from tests.support.exporting import LEARNING, command, new_home, pairs_of, phase, train

KINDS = ["scratch", "finetune", "bidaf", "bidaf_classifier", "hub", "hub_classifier", "ensemble"]


@pytest.fixture(scope="session")
def made(tmp_path_factory, empty_mlflow_db, dev_is_train_folder, tiny_encoder):
    """A run and an export of each kind. The home is moved afterwards, so no export can lean on it."""
    folder = tmp_path_factory.mktemp("with space")
    # In fp32 on every CPU, because ONNX is, and near ties fall otherwise in bf16.
    home, hub = new_home(folder, empty_mlflow_db), {"model": str(tiny_encoder), "cpu_bf16": False}
    runs = {
        "pretrain": phase("pretrain", examples=16),
        "scratch": phase("scratch", **LEARNING, focus_length=40),
        "finetune": phase("finetune", {"encoder": "run:pretrain"}, **LEARNING),
        "bidaf": phase("bidaf", examples=96),
        "bidaf_classifier": phase("bidaf_classifier", {"solver": "run:finetune"}, examples=32, vectors="learned"),
        "hub": phase("hub", **hub),
        "hub_classifier": phase("hub_classifier", {"solver": "run:scratch"}, **hub, examples=32),
        "ensemble": phase("ensemble", {"members": ["run:hub", "run:scratch", "run:bidaf_classifier"]}),
    }
    # By F1, the models that these are built on would win.
    ranked_by = {name: ["--metric=accuracy"] for name in runs if "classifier" in name}
    ranked_by["ensemble"] = ["--metric=megabytes:max"]
    rows = {name: train(home, name, dev_is_train_folder, *ranked_by.get(name, ()), only=runs[name]) for name in runs}
    for name in KINDS:
        command("export", name, folder / name, "--home", home)
    return SimpleNamespace(folder=folder, rows=rows, home=home.rename(folder / "moved"), data=dev_is_train_folder)


@pytest.fixture(scope="session")
def download(made, tmp_path_factory):
    """A reader as `save_pretrained` leaves it."""
    folder = tmp_path_factory.mktemp("downloads") / "reader"
    ours = shutil.ignore_patterns("export.json", "model.json", "words.json", "calibration.json", "README.md")
    return shutil.copytree(made.folder / "hub", folder, ignore=ours)


@pytest.fixture(scope="session", autouse=True)
def download_cache(tmp_path_factory):
    """Keeps the tests' models out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPANTUNE_CACHE", str(tmp_path_factory.mktemp("download-cache")))
        yield


@pytest.fixture
def model(made, tmp_path):
    return shutil.copytree(made.folder / "finetune", tmp_path / "model")


@pytest.fixture
def pairs(dev_is_train):
    return pairs_of(dev_is_train.split("dev"))


def refused(result):
    status, out, err = result
    assert (status, out, err.count("\n")) == (2, "", 1), err
    return err
