"""Every built-in search, and the manual's own stage. `electra` has test_search.py."""

import shlex
import shutil

import pytest
from mlflow import MlflowClient

from pipeline.execution.executor import RayExecutor, run_in_process
from pipeline.store.front import front_of
from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from search_spaces.loading import built_in_searches, load_search
from tests.support.exporting import command
from tests.support.helpers import assert_mlflow_matches, example, finish, leaderboard, mlflow_runs, start

pytestmark = pytest.mark.slow
SEARCHES = sorted(built_in_searches().keys() - {"electra"})
# Each phase on Ray imports torch anew. These have the stages that no other test takes to a worker.
ON_RAY = ["albert-classifier", "ensemble", "shrink"]


@pytest.fixture(scope="module")
def home(tmp_path_factory, empty_mlflow_db, tiny_encoder, tiny_reader):
    home, own = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("own stage")
    shutil.copy(empty_mlflow_db, home)
    (own / "overlap.py").write_text(example("guides/extending.md", "python"))
    (own / "overlap.yaml").write_text(example("guides/extending.md", "yaml"))
    options = ["--scale", "smoke", "--data", "sample", "--home", str(home)]
    # The real ALBERT takes its steps in test_stages.py, and would add minutes here.
    tiny = {search: [f"--set=model={tiny_encoder}"] for search in ("albert", "albert-classifier")}
    tiny["shrink"] = [f"--set={key}={tiny_reader}" for key in ("teacher", "downloads.model", "model", "small_encoder")]
    searches = [*ON_RAY, str(own / "overlap.yaml")]
    commands = [shlex.join(["search", search, *options, *tiny.get(search, [])]) for search in searches]
    finish(start(*commands, module="tests.support.all_searches", cwd=home), seconds=1200)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RayExecutor, "run_phase", lambda self, phase: run_in_process(phase))
        for search in (each for each in SEARCHES if each not in ON_RAY):
            command("search", search, *options, *tiny.get(search, []))
    return home


@pytest.fixture(scope="module")
def rows(home):
    return {search: leaderboard(home, search) for search in [*SEARCHES, "overlap"]}


@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_runs_at_the_smoke_scale(rows, search):
    phases = load_search(search, "smoke").phases
    tried = [row["phase"] for row in rows[search] if row["phase"] != "soup"]
    assert tried == [name for name, p in phases.items() for _ in range(p.trials)]
    assert {row["state"] for row in rows[search]} <= {"complete", "pruned"}


def test_mlflow_has_f1_em_and_avna_for_every_trial(home, rows):
    for run in mlflow_runs(home)[1]:
        rung = "probe_rung_" if run.data.tags["stage"] == "pretrain" else "rung_"
        prefix = "" if run.data.tags["state"] == "complete" else rung
        assert {prefix + name for name in ("f1", "em", "avna")} <= run.data.metrics.keys()
    assert_mlflow_matches(home, [row for each in rows.values() for row in each])


@pytest.mark.parametrize("search", ["albert-classifier", "bidaf-classifier"])
def test_a_classifier_gates_its_solvers_spans(rows, search):
    solver, winner = (row["metrics"] for row in rows[search][:2])
    assert winner["forced_f1"] == solver["forced_f1"]
    assert {"accuracy", "answerable_precision", "unanswerable_recall"} <= winner.keys()


def test_the_ensemble_draws_a_weight_for_each_member(rows):
    drawn = [row["params"] for row in rows["ensemble"] if row["phase"] == "ensemble" and row["trial"]]
    assert all(len({params[f"weights_{number}"] for number in (1, 2, 3)}) == 3 for params in drawn)


def test_mlflow_has_the_front_of_f1_against_latency(home):
    client, run = MlflowClient(f"sqlite:///{home}/mlflow.db"), Home(home).find_run("shrink")
    [search] = client.search_runs([client.get_experiment_by_name("shrink").experiment_id], "run_name = 'search'")
    logged = [point.value for point in client.get_metric_history(search.info.run_id, "front_latency_ms")]
    assert sorted(logged) == [trial.metrics["latency_ms"] for trial in front_of(read_phases(run))] != []


def test_the_manuals_stage_is_found_beside_its_search_file(rows):
    assert {row["state"] for row in rows["overlap"]} <= {"complete", "pruned"}
    assert len({row["metrics"]["f1_area"] for row in rows["overlap"]}) > 1
