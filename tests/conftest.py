import gc
import os
import shutil
import sys
from dataclasses import replace

import pytest
from hypothesis import settings

from pipeline.cli.options import request_from
from pipeline.cli.terminal import show_notices
from pipeline.execution import embedded_ray

# Without this, an assertion that fails in a helper shows none of its values.
pytest.register_assert_rewrite("tests.support")

from tests.support.helpers import SHARED_DATA, STARTUP, unused_port  # noqa: E402

pytest_plugins = ["tests.support.jobs", "tests.support.exports"]

# Before any test imports Ray or MLflow, so that none can call out.
embedded_ray.configure()
show_notices()
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# openpyxl would use lxml, which a test library brings along and a user's install lacks.
os.environ["OPENPYXL_LXML"] = "False"
# The tests run two at a time, and threads that wait for a busy core slow tiny models tenfold.
os.environ["OMP_NUM_THREADS"] = "1"
# Where a search gives a trial several threads all the same, they must sleep while they wait, and not spin.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
for name in ("SPANTUNE_DATA", "SPANTUNE_HOME", "SPANTUNE_STORAGE", "RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
# The collector runs less seldom here than in child processes, as this one would pile up the models of many tests.
gc.set_threshold(50_000)
# Child processes find sitecustomize.py on their path.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(STARTUP)]))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The imports and the tests stay to the end, so no later collection needs to look through them."""
    gc.freeze()


def pytest_unconfigure():
    gc.freeze()


@pytest.fixture(autouse=True)
def _one_thread():
    """A forecast leaves torch with the threads that it timed, which would slow every later test of this process."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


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
