"""A search against Ray's real autoscaler."""

import re

import pytest

from tests.e2e.test_cluster import trials_of
from tests.support.autoscaler import autoscaling_cluster, processes_of, workers_of
from tests.support.helpers import assert_mlflow_matches, finish, leaderboard, start, wait_until
from tests.support.stand_in_torch import stand_in
from tests.support.toy_stage import write_search
from tests.support.watching import Watch, is_alive

pytestmark = pytest.mark.slow


def test_from_no_worker_up_past_an_unfit_one_and_a_lost_one_and_back_to_none(tmp_path, home):
    gate = tmp_path / "gate"
    phase = {"config": {"gate": str(gate), "quality": 0.1}, "space": {"quality": {"low": 0.6, "high": 1}}}
    file = write_search(tmp_path / "toy.yaml", one=phase | {"trials": 2, "first_rung": 0.5})
    with autoscaling_cluster(stand_in(tmp_path, "T4") | {"STAND_IN_GPUS_ON_01": "V100"}, most_workers=3) as cluster:
        assert not workers_of(cluster)
        search = start("search", file, "--data", "sample", "--address", cluster.address, cwd=tmp_path, env=cluster.env)
        try:
            wait_until(lambda: search.poll() is not None or sum(bool(t.entries) for t in trials_of(home)) == 2)
            before = {int(trial.metrics["node"]): trial for trial in trials_of(home)}
            assert before.keys() == {2, 3}, search.communicate()[1]
            watch = Watch(search)
            watch.processes.update(processes_of(cluster))
            watch.look()
            workers_of(cluster)[2].kill()
            wait_until(lambda: not is_alive(int(before[2].metrics["pid"])))
            wait_until(lambda: max(workers_of(cluster)) > 3)
        finally:
            gate.touch()
            err = finish(search)[1]
        wait_until(lambda: not workers_of(cluster))
    assert "Waiting for the autoscaler to bring a node with 1 CPU and 1 GPU" in err
    assert len(re.findall(r"warning: node .* no kernels for the Tesla V100 .* left out of this search", err)) == 1
    assert ("has joined, with 1 CPU and 1 GPU (Tesla T4, fp16)" in err, "has left" in err) == (True, True)
    rows = {row["trial"]: row for row in leaderboard(home)}
    assert [(row["state"], row["device"]) for row in rows.values()] == [("complete", "Tesla T4")] * 2
    moved = rows[before[2].number]
    assert (moved["params"], moved["metrics"]["node"] > 2) == (before[2].params, True)
    assert_mlflow_matches(home, rows.values())
    watch.assert_loopback_only()
