"""slurm_search.sh with a stand-in for srun. All tests but one also replace Ray and the search."""

import re
import shlex
from pathlib import Path

import pytest

from pipeline.cli import build_parser
from pipeline.execution.embedded_ray import LOOPBACK_ONLY
from tests.support.helpers import ROOT, STARTUP, example, finish, leaderboard, wait_until
from tests.support.slurm_stand_ins import REAL, calls_of, submit
from tests.support.toy_stage import write_search
from tests.support.watching import Watch, is_alive

ARGUMENTS = ["electra", "--data", "my data $(touch run).csv", "--set", "learning_rate={low: 1, high: 2}", "*", ""]
GB = 2**30


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The folder of a job on four nodes that has ended. Slurm grants memory in three ways, or all of it."""
    folder = tmp_path_factory.mktemp("a job")
    grants = {
        "GRANT_1": "SLURM_CPUS_ON_NODE=8 SLURM_GPUS_ON_NODE=2 SLURM_MEM_PER_NODE=32768",
        "GRANT_2": "SLURM_MEM_PER_CPU=2048",
        "GRANT_3": "SLURM_GPUS_ON_NODE=1 SLURM_MEM_PER_GPU=2048",
    }
    finish(submit(folder, *ARGUMENTS, nodes=4, SLOW="n3", RAY_AUTH_MODE="disabled", **grants))
    return folder


def assert_nothing_is_left(folder):
    for ray in calls_of(folder, "ray"):
        assert ray.arguments[0] == "start"  # `ray stop` would end the user's other jobs.
        assert (bool(is_alive(ray.pid)), Path(ray.options["--temp-dir"]).parent.exists()) == (False, False)


def test_the_search_gets_its_arguments_whole_once_every_node_has_joined(job):
    [search] = calls_of(job, "spantune")
    assert search.arguments == ["search", *ARGUMENTS, "--address", "127.0.0.1:4321"]
    assert re.findall(r"up-(\w+)", (job / "calls/at-the-start").read_text()) == ["head", "n1", "n2", "n3", "n4"]
    assert_nothing_is_left(job)


def test_each_node_offers_what_slurm_has_granted_there(job):
    offers = {
        "head" if "--head" in ray.options else ray.env["SLURMD_NODENAME"]: (
            tuple(int(ray.options.get(option, -1)) for option in ("--num-cpus", "--num-gpus", "--memory"))
        )
        for ray in calls_of(job, "ray")
    }
    assert offers == {
        "head": (0, 0, -1),
        "n1": (8, 2, 29 * GB),
        "n2": (4, 0, 5 * GB),
        "n3": (4, 1, 1 * GB),
        "n4": (4, 0, -1),
    }


def test_one_step_spans_the_nodes_and_outlives_the_loss_of_one(job):
    [srun] = calls_of(job, "srun")
    wanted = {"--nodes": "4", "--ntasks": "4", "--no-kill": "", "--kill-on-bad-exit": "0", "--wait": "0"}
    assert wanted.items() <= srun.options.items()


def test_jobs_on_one_node_share_no_token_port_or_folder(job, tmp_path):
    finish(submit(tmp_path, "electra"))
    ours, theirs = ([*calls_of(folder, "ray"), *calls_of(folder, "spantune")] for folder in (job, tmp_path))
    [(mode, token)] = {(call.env["RAY_AUTH_MODE"], call.env["RAY_AUTH_TOKEN"]) for call in ours}
    assert (mode, len(token), token == theirs[0].env["RAY_AUTH_TOKEN"]) == ("token", 64, False)
    assert token not in str([call.arguments for call in (*ours, *calls_of(job, "srun"))])  # `ps` shows those to all.
    rays = [*calls_of(job, "ray"), *calls_of(tmp_path, "ray")]
    assert len({ray.options["--temp-dir"] for ray in rays}) == len(rays) == 9
    for ray in rays:
        ports = {f"--{name}-port": "0" for name in ("min-worker", "max-worker", "dashboard-agent-listen")}
        ports |= {"--port": "0", "--ray-client-server-port": "5432"} if "--head" in ray.options else {}
        assert ports.items() <= ray.options.items()


def test_without_the_cluster_extra_the_head_gets_no_port_for_ray_client(tmp_path):
    """`pip install .` brings no grpc, and Ray then refuses to start with such a port."""
    (tmp_path / "grpc.py").write_text("raise ImportError")
    finish(submit(tmp_path, "electra", nodes=2, programs={"python": REAL["python"]}, PYTHONPATH=tmp_path))
    [head] = [ray for ray in calls_of(tmp_path, "ray") if "--head" in ray.options]
    assert "--ray-client-server-port" not in head.options
    assert "" not in head.arguments


def test_ray_makes_no_outside_call_and_trials_keep_the_users_home(job):
    for ray in calls_of(job, "ray"):
        assert (ray.env["RAY_USAGE_STATS_ENABLED"], ray.options["--resources"]) == ("0", '{"TPU": 0}')
        assert not ray.asks_metadata if "--head" in ray.options else ray.env["HOME"] == str(job)
    assert calls_of(job, "spantune")[0].env["HOME"] == str(job)


@pytest.mark.parametrize("nodes", [1, 2])
def test_the_job_ends_with_the_status_of_the_search(tmp_path, nodes):
    finish(submit(tmp_path, "electra", nodes=nodes, STATUS=2), status=2)
    assert_nothing_is_left(tmp_path)


@pytest.mark.parametrize("nodes", [1, 2])
def test_at_the_time_limit_the_search_stops_before_ray_does(tmp_path, nodes):
    assert re.search(r"\A(#.*\n)+#SBATCH --signal=B:TERM@", (ROOT / "slurm_search.sh").read_text())
    job = submit(tmp_path, "electra", nodes=nodes, RUNS_ON="yes")
    wait_until((tmp_path / "calls/at-the-start").exists)
    job.terminate()
    finish(job, status=143)
    assert {ray.env["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"] for ray in calls_of(tmp_path, "ray")} <= {"0"}
    assert "down-" not in (tmp_path / "calls/at-the-end").read_text()
    assert_nothing_is_left(tmp_path)


def test_one_node_uses_the_private_ray_within_its_grant(tmp_path):
    finish(submit(tmp_path, *ARGUMENTS, nodes=1))
    [search] = calls_of(tmp_path, "spantune")
    assert (search.arguments, calls_of(tmp_path, "ray")) == (["search", *ARGUMENTS, "--address", "local"], [])
    assert (search.env["LOKY_MAX_CPU_COUNT"], search.env["CUDA_VISIBLE_DEVICES"]) == ("4", "")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"BROKEN": "head"}, "no space left\nerror: Ray's head did not start on n1."),
        ({"BROKEN": "n2"}, "no space left\nerror: Ray did not start on n2."),
        ({"REACHED": 0}, "error: only 0 of 3 nodes have joined"),
    ],
)
def test_a_cluster_that_does_not_come_up_is_named_and_cleared(tmp_path, fault, message):
    assert message in finish(submit(tmp_path, "electra", **fault), status=1)[1]
    assert calls_of(tmp_path, "spantune") == []
    assert_nothing_is_left(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [([], {}, "run this as"), (["electra"], {"nodes": ""}, "run this as"), (["electra"], {"PATH": "/bin"}, "Activate")],
)
def test_a_wrong_start_is_explained(tmp_path, arguments, env, message):
    assert message in finish(submit(tmp_path, *arguments, **env), status=2)[1]


@pytest.mark.slow
def test_a_search_runs_on_a_real_ray_of_two_nodes(tmp_path, home):
    meeting = tmp_path / "meeting"
    file = write_search(tmp_path / "toy.yaml", one={"config": {"meeting": str(meeting)}, "cpus_per_trial": 1})
    env = LOOPBACK_ONLY | {"PYTHONPATH": f"{ROOT}:{STARTUP}", "RAY_worker_niceness": 0, "SLURM_CPUS_ON_NODE": 1}
    env |= {"SLURM_MEM_PER_NODE": 8192, "GRANT_1": "TOY_NODE=1", "GRANT_2": "TOY_NODE=2"}
    job = submit(tmp_path, file, "--data", "sample", "--trials", "2", nodes=2, programs=REAL, **env)
    watch = Watch(job)
    try:
        wait_until(lambda: job.poll() is not None or meeting.exists(), seconds=600)
        watch.look()
        finish(job)
    finally:
        job.terminate()
    assert sorted(row["metrics"]["node"] for row in leaderboard(home)) == [1, 2]
    watch.assert_loopback_only()
    wait_until(watch.all_gone)
    assert_nothing_is_left(tmp_path)


def test_the_guides_command_is_a_valid_search():
    words = shlex.split(example("guides/cluster.md", "sh", 2).replace("\\\n", "").partition("slurm_search.sh")[2])
    assert build_parser().parse_args(["search", *words]).hours == 8
