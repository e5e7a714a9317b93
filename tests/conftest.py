import os
import runpy
import shutil
from dataclasses import replace

import pytest
from hypothesis import settings

from pipeline.cli.options import request_from
from pipeline.cli.terminal import show_notices
from pipeline.execution import embedded_ray
from tests.support.helpers import SHARED_DATA, STARTUP, unused_port

pytest_plugins = ["tests.support.jobs", "tests.support.exports"]

# Before any test imports Ray or MLflow, so that none can call out.
embedded_ray.configure()
show_notices()
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# The tests run two at a time, and threads that wait for a busy core slow tiny models tenfold.
os.environ["OMP_NUM_THREADS"] = "1"
for name in ("SPANTUNE_DATA", "SPANTUNE_HOME", "SPANTUNE_STORAGE", "RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
# Child processes find sitecustomize.py on their path. This process has already started, so it runs it directly.
runpy.run_path(str(STARTUP / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(STARTUP)]))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real SQuAD data is not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def sample(cache):
    from trainables.datasets.dataset import prepare_dataset
    from trainables.datasets.sources import find_source

    return prepare_dataset(find_source("sample"), None, cache)


@pytest.fixture
def free_port():
    return unused_port()


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder. Returns its status, output and errors."""
    from pipeline.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def empty_mlflow_db(tmp_path_factory):
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def home(tmp_path, empty_mlflow_db):
    """The default home, with MLflow's tables in place, because making them takes seconds."""
    path = tmp_path / "spantune-runs"
    path.mkdir()
    shutil.copy(empty_mlflow_db, path)
    return path


@pytest.fixture
def plan_of(tmp_path, home):
    """Plans a search of toy stages, unless a phase names another."""
    from pipeline.cli import build_parser
    from pipeline.plan.planning import make_plan
    from tests.support.toy_stage import write_search

    def plan(trials, *options, **phases):
        file = write_search(tmp_path / "toy.yaml", **phases or {"one": {}})
        arguments = ["search", file, "--data", "sample", "--home", home, *options]
        return make_plan(replace(request_from(build_parser().parse_args(list(map(str, arguments)))), trials=trials))

    return plan


@pytest.fixture
def without_ray(monkeypatch):
    """`search` runs its trials in this process, which spares Ray's start."""
    from pipeline.execution.executor import RayExecutor, run_in_process

    monkeypatch.setattr(RayExecutor, "run_phase", lambda self, phase: run_in_process(phase))


@pytest.fixture(scope="session")
def tiny_download(tiny_encoder, tmp_path_factory):
    """A plain `transformers` reader, whose head knows nothing."""
    import torch
    from transformers import AutoModelForQuestionAnswering

    folder = tmp_path_factory.mktemp("download") / "reader"
    shutil.copytree(tiny_encoder, folder)
    torch.manual_seed(1)
    AutoModelForQuestionAnswering.from_pretrained(tiny_encoder).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def all_alike_folder(tmp_path_factory):
    """Train, dev and test hold nearly the same questions, so that a tiny model can gain on each."""
    from tests.support.jobs import write_alike

    return write_alike(tmp_path_factory.mktemp("alike"), "train", "dev", "test", apart=True)


@pytest.fixture
def models_read(monkeypatch):
    """The model folders that answered held-out questions, in order."""
    from trainables.inference import answering

    seen, answer = [], answering.predict_split
    monkeypatch.setattr(answering, "predict_split", lambda model, split: seen.append(model) or answer(model, split))
    return seen
