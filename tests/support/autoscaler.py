"""Ray's real autoscaler with its local test provider, on loopback. It runs as a script, and returns once it is up."""

import json
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil

from pipeline.execution.embedded_ray import ENVIRONMENT
from pipeline.execution.reaper import reaped
from tests.support.helpers import start, unused_port

NO_TPUS = {"TPU": 0, "object_store_memory": 100 * 2**20}  # detecting TPUs would ask the cloud metadata addresses


@contextmanager
def autoscaling_cluster(env, most_workers):
    """Its head runs no trial, and each worker has one CPU and one GPU."""
    folder, port = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp")), unused_port()  # short, as sockets lie in it
    # With this file in its home, a head asks no cloud metadata address which provider it is on.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    shared = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(folder)}
    own = {"HOME": str(folder), "TMPDIR": str(folder)}
    with reaped(folder), (folder / "start.log").open("w") as log:
        options = {"cwd": folder, "env": ENVIRONMENT | env | shared | own, "stdout": log, "stderr": log}
        assert start(port, most_workers, module=__name__, **options).wait() == 0, Path(log.name).read_text()
        yield SimpleNamespace(address=f"127.0.0.1:{port}", env=shared, folder=folder)


def processes_of(cluster):
    return [each for each in psutil.process_iter(["cmdline"]) if str(cluster.folder) in str(each.info["cmdline"])]


def workers_of(cluster):
    """The raylet of each worker, by its number in the order of their coming."""
    raylets = [each for each in processes_of(cluster) if each.info["cmdline"][0].endswith("/raylet")]
    ids = {next(word for word in each.info["cmdline"] if word.startswith("--node_id=")): each for each in raylets}
    return {int(key[-5:]): raylet for key, raylet in ids.items() if int(key[-5:])}


def _start(port, most_workers):
    from unittest import mock

    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider
    from ray.cluster_utils import AutoscalingCluster

    # By its class, because Ray's wheel lacks the example file that goes with the type `fake_multinode`.
    provider = {"type": "external", "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"}
    provider |= {"use_node_id_as_ip": True, "disable_node_updaters": True}
    provider |= {"disable_launch_config_check": True, "launch_multiple": True, "head_node_id": FAKE_HEAD_NODE_ID}
    worker = {"resources": {"CPU": 1, "GPU": 1} | NO_TPUS, "node_config": {}, "min_workers": 0}
    config = {
        "cluster_name": "test",
        "provider": provider | {"gcs_address": f"127.0.0.1:{port}"},
        "max_workers": most_workers,
        "idle_timeout_minutes": 0.15,
        "upscaling_speed": 1.0,
        "auth": {},
        **{f"{kind}_commands": [] for kind in ("setup", "head_setup", "worker_setup", "initialization")},
        **{f"{node}_start_ray_commands": [] for node in ("head", "worker")},
        "file_mounts": {},
        "cluster_synced_files": [],
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": worker | {"max_workers": most_workers},
        },
    }
    call = subprocess.check_call

    def only_start(command, **options):
        """Ray's own helper begins with `ray stop`, which would end every other Ray on this machine."""
        if command[1] == "start":
            ours = [f"--port={port}", "--include-dashboard=false", f"--resources={json.dumps({'TPU': 0})}"]
            ours += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
            ours += [f"--ray-client-server-port={unused_port()}", f"--dashboard-port={unused_port()}"]
            call([sys.executable, "-m", "ray.scripts.scripts", *command[1:], *ours], **options)

    # The helper would make its config from that file too.
    with mock.patch.object(AutoscalingCluster, "_generate_config", return_value=config):
        cluster = AutoscalingCluster({"CPU": 0, "object_store_memory": 100 * 2**20}, {}, autoscaler_v2=True)
    with mock.patch("subprocess.check_call", only_start):
        cluster.start({"health_check_initial_delay_ms": 0, "health_check_period_ms": 500})


if __name__ == "__main__":
    _start(*map(int, sys.argv[1:]))
