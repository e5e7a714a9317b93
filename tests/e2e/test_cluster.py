"""Searches and jobs on a real Ray cluster on loopback, whose nodes share only the storage."""

import json
import re
import shutil
from itertools import product
from pathlib import Path

import pytest

from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from tests.support.helpers import (
    ROOT,
    assert_mlflow_matches,
    example,
    finish,
    leaderboard,
    start,
    unused_port,
    wait_until,
)
from tests.support.ray_cluster import HEAD, local_cluster
from tests.support.toy_stage import write_search
from tests.support.watching import Watch
from trainables.datasets.sources import find_source

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as cluster:
        yield cluster


@pytest.fixture
def command(cluster, tmp_path):
    def run(*arguments, address=cluster.address, **env):
        return start(*arguments, "--address", address, cwd=tmp_path, env=cluster.env | env)

    return run


def trials_of(home):
    run = Home(home).open_run("toy")
    return read_phases(run).get("one", []) if run else []


def test_a_real_search_through_the_job_server_loses_a_node_and_no_trial(cluster, command, cli, home, tmp_path):
    halted, head = tmp_path / "halted", cluster.home_of(HEAD) / "spantune-runs"
    shutil.copytree(home, head, dirs_exist_ok=True)
    cluster.add(2, HALTS_IN=halted)
    options = ["--scale", "smoke", "--data", "sample", "--storage", tmp_path / "shared", "--follow"]
    job = command("cluster", "submit", "electra", *options, address=cluster.job_server)
    watches = [Watch(node) for node in cluster.nodes.values()]
    try:
        wait_until(lambda: job.poll() is not None or (halted.exists() and halted.read_text()), seconds=600)
        for watch in watches:
            watch.look()
    finally:
        cluster.kill(2)
    output = finish(job, seconds=1200)[0]
    assert (output.count("has left"), "Verdict" in output) == (1, True)

    rows = leaderboard(head, "electra")
    trials = [row for row in rows if row["phase"] != "soup"]
    assert sorted((row["phase"], row["trial"]) for row in trials) == [*product(("finetune", "pretrain"), range(3))]
    assert {row["state"] for row in trials} <= {"complete", "pruned"}
    pretraining = {trial.number: trial for trial in read_phases(Home(head).open_run("electra"))["pretrain"]}
    moved = [entry.report for entry in pretraining[int(Path(halted.read_text()).name)].entries]
    assert len({(report.kind, report.examples) for report in moved}) == len(moved)
    assert "rung" in {report.kind for report in moved}
    assert_mlflow_matches(head, rows)
    for watch in watches:
        watch.assert_loopback_only()

    assert cli("export", "electra", "model", "--home", head)[0] == 0
    shutil.rmtree(tmp_path / "shared")
    status, out, _ = cli("predict", "model", "sample", "--max-questions", 5, "--threshold", 0)
    assert (status, [bool(answer) for answer in json.loads(out).values()]) == (0, [True] * 5)


def test_a_request_that_no_node_can_meet_fails_before_a_run_is_made(command, tmp_path):
    file = write_search(tmp_path / "toy.yaml", one={"gpus_per_trial": 2})
    assert "no node has or can get that many" in finish(command("search", file, "--data", "sample"), status=2)[1]
    assert not (tmp_path / "spantune-runs/runs").exists()


def test_a_node_that_is_still_to_come_is_waited_for(cluster, command, tmp_path, home):
    file = write_search(tmp_path / "toy.yaml", one={"cpus_per_trial": 2, "trials": 4})
    search = command("search", file, "--data", "sample", SPANTUNE_SCALES_TO="3x2cpu+1gpu")  # two never come
    try:
        assert any("Waiting for the autoscaler to bring a node with 2 CPUs" in line for line in search.stderr)
        cluster.add(3, cpus=2)
        assert "has joined" in finish(search)[1]
    finally:
        search.kill()
        cluster.kill(3)
    assert [(row["metrics"]["node"], row["metrics"]["visible_gpus"]) for row in leaderboard(home)] == [(3, 1)] * 4
    assert [trial.number for trial in sorted(trials_of(home), key=lambda trial: trial.entries[0].time)] == [0, 1, 2, 3]


def test_the_check_names_the_node_and_the_remedy(cluster, command, tmp_path, home):
    older = tmp_path / "older"
    shutil.copytree(ROOT / "trainables", older / "trainables")
    (older / "trainables/core/reports.py").write_text("")
    cluster.add(4, code=older)
    try:
        tracker = f"http://user:secret@127.0.0.1:{unused_port()}"
        out, err = finish(command("cluster", "check", "--tracking-uri", tracker), status=1)
        refused = finish(command("search", write_search(tmp_path / "toy.yaml", one={}), "--data", "sample"), status=1)
        storage = finish(command("cluster", "check", "--storage", cluster.home_of(HEAD) / "disk"), status=1)[0]
    finally:
        cluster.kill(4)
    other_code = r"node \S+ \(127.0.0.1, \w+\) has Spantune \w+, and the driver has \w+. Install the same"
    assert [len(re.findall(other_code, text)) for text in (out, refused[1])] == [1, 1]
    assert re.search(r"warning +node .* offers 1 CPU and 1 GPU, but torch can use 0 there.* no NVIDIA driver", out)
    assert re.search(r"problem +MLflow at .* nothing answers there", out)
    assert ("found 2 problems" in err, "secret" in out + err) == (True, False)
    assert len(re.findall(r"node .* cannot read what the driver wrote .* Mount one shared disk", storage)) == 2


def test_a_wrong_token_or_address_is_named(cluster, command):
    wrong = command("cluster", "status", address=cluster.job_server, RAY_AUTH_TOKEN="0" * 64)
    assert "refuses this token" in finish(wrong, status=1)[1]
    assert "refuses this token" in finish(command("cluster", "check", RAY_AUTH_TOKEN="0" * 64), status=1)[1]
    nobody = command("search", "electra", "--data", "sample", address=f"127.0.0.1:{unused_port()}")
    assert "no cluster answers" in finish(nobody, status=1)[1]


def test_a_job_takes_the_users_files_along_and_outlives_them(cluster, tmp_path):
    laptop, storage = tmp_path / "my laptop", ["--storage", tmp_path / "shared"]
    laptop.mkdir()
    (laptop / "overlap.py").write_text(example("guides/extending.md", "python"))
    (laptop / "overlap.yaml").write_text(example("guides/extending.md", "yaml"))
    shutil.copy(find_source("sample").files["all"], laptop / "my data.json")

    def ask(*arguments, cwd=tmp_path):
        return finish(start("cluster", *arguments, "--address", cluster.job_server, cwd=cwd, env=cluster.env))[0]

    options = ["--data", "my data.json", "--scale", "smoke", "--trials", 3, *storage]
    job = ask("submit", "overlap.yaml", *options, cwd=laptop).strip()
    shutil.rmtree(laptop)
    assert "Verdict" in ask("logs", "overlap", "--follow")
    assert [(row["job"], row["state"]) for row in json.loads(ask("status", job, "--json"))] == [(job, "succeeded")]
    rows = leaderboard(cluster.home_of(HEAD) / "spantune-runs", "overlap")
    assert (len(rows), rows[0]["state"], rows[0]["data"]) == (3, "complete", "data/my data.json")
    assert "Every node reads and writes" in ask("check", *storage)


def test_a_stopped_job_resumes_when_it_is_submitted_again(cluster, command, tmp_path, home):
    phase = {"config": {"gate": str(tmp_path / "gate")}, "space": {"quality": {"low": 0.6, "high": 1}}}
    submit = ("submit", write_search(tmp_path / "toy.yaml", one=phase), "--data", "sample", "--trials", 2)

    def ask(*arguments):
        return finish(command("cluster", *arguments, address=cluster.job_server))[0]

    job = ask(*submit, "--home", home).strip()
    wait_until(lambda: sum(bool(trial.entries) for trial in trials_of(home)) == 2)
    assert f"Stopped {job}" in ask("stop")
    assert "Nothing is lost" in ask("logs", job)
    (tmp_path / "gate").touch()
    ask(*submit, "--home", home, "--follow")
    assert [row["state"] for row in leaderboard(home)] == ["complete"] * 2
    assert_mlflow_matches(home, leaderboard(home))
