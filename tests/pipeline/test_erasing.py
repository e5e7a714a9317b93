"""After `spantune remove`, no text of a run is left in the home, and the other runs have lost nothing."""

import io
import json
import shutil
import sqlite3
import threading
from contextlib import closing
from unittest.mock import MagicMock

import numpy as np
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType

from pipeline.cli import searching
from pipeline.execution import launch
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.removal import remove_runs
from pipeline.store import cleanup
from pipeline.store.runs import Home
from tests.released.conftest import release, stored  # noqa: F401 (fixtures)
from tests.support.exporting import new_home, phase, train
from tests.support.helpers import qa, squad, write_json
from tests.support.toy_stage import Toy, write_search
from trainables.core.cache import cached

MARKER = "zyxqwv"
QUICK = {"examples": 16}


def readable(file):
    """A file's bytes, and the text that its format packs."""
    content = file.read_bytes()
    if file.suffix == ".parquet":
        content += str(pq.read_table(file).to_pydict()).encode()
    if file.suffix in (".npy", ".npz"):
        loaded = np.load(io.BytesIO(content))
        arrays = loaded.values() if file.suffix == ".npz" else [loaded]
        content += str([array.tolist() for array in arrays if array.dtype.kind in "SU"]).encode()
    return content


def holding(folder, text=MARKER):
    return {
        path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and text.encode() in readable(path)
    }


def cached_in(storage):
    return {path.name for path in (storage / "cache").iterdir()}


def marked_data(path):
    """The marker stands in every id, question, context and answer."""
    asked = [qa(f"{MARKER}{n}", MARKER, 4, f"Who saw {MARKER} on day {n}?") for n in range(20)]
    return write_json(path, squad(*((f"T{n}", f"The {MARKER} came on day {n}.", [asked[n]]) for n in range(20))))


def test_no_text_and_no_cached_folder_of_a_run_is_left(cli, tmp_path, empty_mlflow_db):
    home = new_home(tmp_path, empty_mlflow_db)
    with closing(sqlite3.connect(home / "mlflow.db")) as ui:  # while it is open, SQLite keeps the log
        ui.executescript("PRAGMA journal_mode=WAL; PRAGMA secure_delete=OFF; SELECT * FROM runs")
        train(home, "other", "sample", "--set", "max_questions=8", one={"stage": "tests.support.toy_stage:Toy"})
        others, data = cached_in(home / "storage"), marked_data(tmp_path / "marked.json")
        pretrain = phase("pretrain", probe_examples=8, **QUICK)
        finetune = phase("finetune", {"encoder": "pretrain"}, augment_samples=1, **QUICK)
        best = train(home, "mine", data, "--refit", "--shares=80,10,10", pretrain=pretrain, finetune=finetune)
        client = MlflowClient(Home(home).tracking_uri, Home(home).tracking_uri)
        client.set_tag(best["mlflow_run_id"], "error", f"KeyError: {MARKER}")
        client.delete_experiment(client.get_experiment_by_name("mine").experiment_id)
        ui.executescript(f"CREATE TABLE freed AS SELECT '{MARKER}'; DROP TABLE freed")

        kinds = {name.partition("-")[0] for name in cached_in(home / "storage") - others}
        assert {"answers", "augmented", "data", "encoded", "tokenizer"} <= kinds
        assert {"artifacts", "mlflow.db-wal", "storage"} <= {path.parts[0] for path in holding(home)}
        assert cli("remove", "mine", "--home", home)[0] == 0
        assert (holding(home), cached_in(home / "storage")) == (set(), others)
        assert holding(home, best["mlflow_run_id"]) == set()
        assert ui.execute("PRAGMA foreign_key_check").fetchall() == []
    assert {each.name for each in client.search_experiments(ViewType.ALL)} == {"Default", "other"}


def test_what_an_earlier_release_cached_goes_with_the_last_run_that_began_with_it(cli, stored):  # noqa: F811
    home = Home(stored / "home")
    first, *rest = map(home.find_run, home.run_names())
    inputs = {name for run in rest for name in (run.record.definition.data, *run.record.definition.resources.values())}
    text = first.dataset.split("train").questions[0].text
    assert holding(home.path, text)
    assert cli("remove", first.name, "--force", "--home=home")[0] == 0
    assert {name for name in cached_in(home.default_storage) if not name.startswith("vectors-")} <= inputs
    assert inputs <= cached_in(home.default_storage)
    assert cli("remove", *(run.name for run in rest), "--home=home")[0] == 0
    assert holding(home.path, text) == set()
    assert [name for name in cached_in(home.default_storage) if not name.startswith("vectors-")] == []


@pytest.fixture
def untracked(monkeypatch, home):
    """MLflow would only slow the tests of the cache."""
    monkeypatch.setattr(launch, "Mirror", MagicMock(**{"return_value.__exit__.return_value": False}))
    (home / "mlflow.db").unlink()


@pytest.fixture
def derives(monkeypatch):
    """The toy stage caches a folder of a kind that `remove` has never heard of, with its run's seed as the key."""
    run = Toy.run

    def deriving(self, config, trial):
        cached(trial.cache / f"new-kind-{trial.seed:016x}", lambda folder: (folder / "text").write_text(MARKER))
        yield from run(self, config, trial)

    monkeypatch.setattr(Toy, "run", deriving)


def test_a_search_of_another_home_keeps_all_that_it_uses(plan_of, home, tmp_path, derives, untracked):
    storage, elsewhere = tmp_path / "disk", tmp_path / "elsewhere"
    carry_out(plan_of(1, "--storage", storage, "--seed", 1), run_in_process)

    def remove_meanwhile(phase):
        run_in_process(phase)
        before = cached_in(storage)
        assert [name for name, _ in remove_runs(Home(home), ["toy"], None, force=False)] == ["toy"]
        assert before - cached_in(storage) == {f"new-kind-{1:016x}", f".new-kind-{1:016x}.lock"}

    carry_out(plan_of(1, "--storage", storage, "--seed", 2, "--home", elsewhere), remove_meanwhile)
    list(remove_runs(Home(elsewhere), ["toy"], None, force=False))
    assert cached_in(storage) == set()


def test_a_removal_waits_for_a_search_that_has_no_run_yet(cli, home, tmp_path, monkeypatch, untracked):
    file, make_plan, has_paused = write_search(tmp_path / "toy.yaml", one={}), searching.make_plan, threading.Event()
    assert cli("train", file, "--data", "sample", "--name", "old")[0] == 0

    def remove_old():
        list(remove_runs(Home(home), ["old"], None, force=False))
        has_paused.set()

    def plan_then_remove(*arguments):
        plan = make_plan(*arguments)
        removal.start()
        has_paused.wait(60)
        return plan

    removal = threading.Thread(target=remove_old)
    monkeypatch.setattr(cleanup, "notify", lambda _: has_paused.set())
    monkeypatch.setattr(searching, "make_plan", plan_then_remove)
    status, out, err = cli("train", file, "--data", "sample", "--name", "new", "--json")
    removal.join()
    assert status == 0, err
    assert Home(home).run_names() == [json.loads(out)["run"]]
    assert Home(home).find_run("new").record.definition.data in cached_in(home / "storage")


def test_downloads_stay_and_so_do_the_inputs_that_a_run_of_unknown_needs_may_have(cli, plan_of, home, untracked):
    key, storage = "0123456789abcdef", home / "storage"
    downloads, inputs = {f"model-{key}-{'a' * 40}", f"vectors-{key}"}, {f"model-{key}", f"data-{key}"}
    for folder in ("trials/theirs-01234567", ".dry-run-killed", f"cache/.encoded-{key}.draft"):
        (storage / folder).mkdir(parents=True)
    for name in downloads | inputs:
        (storage / "cache" / name).mkdir()
    carry_out(plan_of(1, "--storage", "disk"), run_in_process)
    assert (cli("remove", "toy")[0], cached_in(storage)) == (0, downloads | inputs)
    assert not (storage / ".dry-run-killed").exists()
    shutil.rmtree(storage / "trials")
    carry_out(plan_of(1), run_in_process)
    assert (cli("remove", "toy")[0], cached_in(storage)) == (0, downloads)


def test_a_folder_that_serves_as_the_tracker_keeps_nothing_in_its_trash(cli, plan_of, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    run = carry_out(plan_of(1, "--tracking-uri", tmp_path / "tracker"), run_in_process)
    assert holding(tmp_path / "tracker", run.record.id)
    assert (cli("remove", "toy")[0], holding(tmp_path / "tracker", run.record.id)) == (0, set())
