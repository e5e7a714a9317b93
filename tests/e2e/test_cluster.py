"""Searches and jobs on a real Ray cluster on loopback."""

import json
import re
import shutil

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
from tests.support.ray_cluster import local_cluster
from tests.support.toy_stage import write_search
from tests.support.watching import Watch, is_alive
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


def test_trials_land_on_both_nodes_and_the_search_survives_losing_one(cluster, command, tmp_path, home):
    cluster.add(2)
    config = {"gate": str(tmp_path / "gate"), "meeting": str(tmp_path / "meeting")}
    phase = {"config": config, "space": {"quality": {"low": 0.6, "high": 1}}, "first_rung": 0.5, "reduction": 9}
    phase["config"]["quality"] = 0.1  # so that trial 0 waits at the gate too, and none is pruned beside it
    search = command("search", write_search(tmp_path / "toy.yaml", one=phase), "--data", "sample", "--trials", 4)
    try:
        wait_until(lambda: search.poll() is not None or sum(bool(t.entries) for t in trials_of(home)) == 2)
        before = {trial.metrics["node"]: trial for trial in trials_of(home)}
        assert before.keys() == {1, 2}, search.communicate()[1]
        watch = Watch(cluster.process)
        watch.look()
        cluster.kill(2)
        wait_until(lambda: not is_alive(int(before[2].metrics["pid"])))  # a worker outlives its node by a moment
    finally:
        (tmp_path / "gate").touch()
    finish(search)
    rows = {row["trial"]: row for row in leaderboard(home)}
    moved = rows[before[2].number]
    assert (moved["state"], moved["metrics"]["node"], moved["params"]) == ("complete", 1, before[2].params)
    assert {row["state"] for row in rows.values()} <= {"complete", "pruned"}
    assert [row["metrics"]["visible_gpus"] for row in rows.values()] == [1] * 4
    assert [entry.report.kind for t in trials_of(home) if t.number == moved["trial"] for entry in t.entries] == [
        "rung",
        "complete",
    ]
    assert_mlflow_matches(home, rows.values())
    watch.assert_loopback_only()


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
    assert [row["metrics"]["node"] for row in leaderboard(home)] == [3] * 4
    assert [trial.number for trial in sorted(trials_of(home), key=lambda trial: trial.entries[0].time)] == [0, 1, 2, 3]


CHECK_STORAGE = """
import sys
from pathlib import Path
from pipeline.execution.connection import connected

with connected(sys.argv[1]):
    from pipeline.execution.nodes import check_nodes, find_capacity

    # The same path on every node, and on each a folder of its own.
    for checked in check_nodes(find_capacity().live, Path("/proc/self/cwd/disk")).values():
        print(*checked.texts("problem"), sep="\\n")
"""


def test_the_check_names_the_node_and_the_remedy(cluster, command, tmp_path, home):
    older = tmp_path / "older"
    shutil.copytree(ROOT / "trainables", older / "trainables")
    (older / "trainables/core/reports.py").write_text("")
    cluster.add(4, env={"PYTHONPATH": str(older)}, cwd=older)
    try:
        tracker = f"http://user:secret@127.0.0.1:{unused_port()}"
        out, err = finish(command("cluster", "check", "--tracking-uri", tracker), status=1)
        refused = finish(command("search", write_search(tmp_path / "toy.yaml", one={}), "--data", "sample"), status=1)
        (tmp_path / "check_storage.py").write_text(CHECK_STORAGE)
        storage = finish(start(cluster.address, module="check_storage", cwd=tmp_path, env=cluster.env))[0]
    finally:
        cluster.kill(4)
    other_code = r"node \S+ \(127.0.0.1, \w+\) has Spantune \w+, and the driver has \w+. Install the same"
    assert [len(re.findall(other_code, text)) for text in (out, refused[1])] == [1, 1]
    assert re.search(r"warning +node .* offers 1 CPU and 1 GPU, but torch can use 0 there.* no NVIDIA driver", out)
    assert re.search(r"problem +MLflow at .* nothing answers there", out)
    assert ("found 2 problems" in err, "secret" in out + err) == (True, False)
    assert re.search(r"node .* cannot read what the driver wrote .* Mount one shared disk", storage)


def test_a_wrong_token_or_address_is_named(cluster, command):
    wrong = command("cluster", "status", address=cluster.job_server, RAY_AUTH_TOKEN="0" * 64)
    assert "refuses this token" in finish(wrong, status=1)[1]
    assert "refuses this token" in finish(command("cluster", "check", RAY_AUTH_TOKEN="0" * 64), status=1)[1]
    nobody = command("search", "electra", "--data", "sample", address=f"127.0.0.1:{unused_port()}")
    assert "no cluster answers" in finish(nobody, status=1)[1]


def test_a_job_takes_the_users_files_along_and_outlives_them(cluster, tmp_path):
    laptop = tmp_path / "my laptop"
    laptop.mkdir()
    (laptop / "overlap.py").write_text(example("extending.md", "python"))
    (laptop / "overlap.yaml").write_text(example("extending.md", "yaml"))
    shutil.copy(find_source("sample").files["all"], laptop / "my data.json")

    def ask(*arguments, cwd=tmp_path):
        return finish(start("cluster", *arguments, "--address", cluster.job_server, cwd=cwd, env=cluster.env))[0]

    job = ask("submit", "overlap.yaml", "--data", "my data.json", "--scale", "smoke", "--trials", 3, cwd=laptop).strip()
    shutil.rmtree(laptop)
    assert "Verdict" in ask("logs", "overlap", "--follow")
    assert [(row["job"], row["state"]) for row in json.loads(ask("status", job, "--json"))] == [(job, "succeeded")]
    rows = leaderboard(cluster.folder / "spantune-runs", "overlap")
    assert (len(rows), rows[0]["state"], rows[0]["data"]) == (3, "complete", "data/my data.json")
    assert "Every node reads and writes" in ask("check")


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
