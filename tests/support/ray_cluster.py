"""A real Ray cluster of several nodes on loopback, held by a process of its own that takes orders on its input."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from pipeline.execution.embedded_ray import ENVIRONMENT
from pipeline.execution.reaper import reaped
from tests.support.helpers import start, unused_port


class LocalCluster:
    def __init__(self, folder):
        # With this file in its home, a head asks no cloud metadata address which provider it is on.
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        self.folder, self.port = folder, unused_port()
        self.job_server = f"http://127.0.0.1:{self.port}"
        self.env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(folder)}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.process = start(
            module=__name__,
            cwd=folder,
            env=ENVIRONMENT | self.env | {"HOME": str(folder), "PATH": path},
            stdin=subprocess.PIPE,
            stderr=None,
        )
        self.address = self._order(add=1, cpus=1, port=self.port, env={}, cwd=str(folder))

    def add(self, number, cpus=1, env=None, cwd=None):
        self._order(add=number, cpus=cpus, env=env or {}, cwd=str(cwd or self.folder))

    def kill(self, number):
        self._order(kill=number)

    def _order(self, **order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


@contextmanager
def local_cluster():
    """Its head is node 1. Each node has one CPU and one logical GPU, and its number in TOY_NODE."""
    folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))  # short, as sockets lie in it
    with reaped(folder):
        cluster = LocalCluster(folder)
        try:
            yield cluster
        finally:
            cluster.process.kill()
            cluster.process.communicate()


def _serve():
    from unittest import mock

    from ray.cluster_utils import Cluster

    cluster, nodes = Cluster(), {}
    for order in map(json.loads, sys.stdin):
        if "kill" in order:
            cluster.remove_node(nodes[order["kill"]], allow_graceful=False)
        else:
            options = {"num_gpus": 1, "resources": {"TPU": 0}, "dashboard_agent_listen_port": unused_port()}
            if "port" in order:
                options |= {"include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": order["port"]}
                options["_system_config"] = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
            os.chdir(order["cwd"])
            with mock.patch.dict(os.environ, order["env"], TOY_NODE=str(order["add"])):
                nodes[order["add"]] = cluster.add_node(num_cpus=order["cpus"], **options)
        print(json.dumps(cluster.address), flush=True)


if __name__ == "__main__":
    _serve()
