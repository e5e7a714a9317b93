"""A real Ray cluster on loopback. Each node is a `ray start` with its own home, working folder, cache and temp."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from pipeline.execution.embedded_ray import ENVIRONMENT, OBJECT_STORE_BYTES
from pipeline.execution.reaper import reaped
from tests.support.helpers import ROOT, start, unused_port, wait_until

HEAD = 0
NODE_STARTUP = ROOT / "tests" / "support" / "node_startup"
EVERY_NODE = [
    '--resources={"TPU": 0}',  # Detecting TPUs would ask the cloud metadata addresses.
    f"--object-store-memory={OBJECT_STORE_BYTES}",
    *(f"--{name}-port=0" for name in ("min-worker", "max-worker", "dashboard-agent-listen")),
    "--include-log-monitor=false",
    "--block",
]


class LocalCluster:
    def __init__(self, folder):
        self.folder, self.nodes, self.port = folder, {}, unused_port()
        self.job_server = f"http://127.0.0.1:{self.port}"
        self.env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(folder)}

    def start_head(self):
        checks = json.dumps({"health_check_initial_delay_ms": 0, "health_check_period_ms": 500})
        options = ["--head", "--port=0", "--num-cpus=0", "--num-gpus=0", "--no-monitor", f"--system-config={checks}"]
        options += ["--include-dashboard=true", "--dashboard-host=127.0.0.1", f"--dashboard-port={self.port}"]
        self.address = self._start(HEAD, [*options, f"--ray-client-server-port={unused_port()}"], {})

    def add(self, number, cpus=1, code=ROOT, **env):
        """Starts a worker node, with one logical GPU and with its number in TOY_NODE."""
        self._start(number, [f"--address={self.address}", f"--num-cpus={cpus}", "--num-gpus=1"], env, code)

    def kill(self, number):
        """Ends all of a node's processes at once, as a power cut would."""
        node = self.nodes.pop(number)
        for process in (node, *psutil.Process(node.pid).children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        node.wait()

    def home_of(self, number):
        return self.folder / str(number) / "home"

    def _start(self, number, options, env, code=ROOT):
        home = self.home_of(number)
        work, temp, log = (home.with_name(name) for name in ("work", "t", "start.log"))
        for folder in (home, work, temp):
            folder.mkdir(parents=True)
        # With this file in its home, a head asks no cloud metadata address which provider it is on.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        env = env | {"HOME": home, "XDG_CACHE_HOME": home / ".cache", "HF_HOME": home / ".cache" / "huggingface"}
        env |= {"TMPDIR": temp, "RAY_TMPDIR": temp, "TOY_NODE": number}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env["PYTHONPATH"] = os.pathsep.join(map(str, (code, ROOT, NODE_STARTUP)))
        with log.open("w") as output:
            self.nodes[number] = node = start(
                *("start", *options, *EVERY_NODE, f"--temp-dir={temp}"),
                module="tests.support.loopback_ray",
                cwd=work,
                env=ENVIRONMENT | self.env | {name: str(value) for name, value in env.items()},
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        address = temp / "ray_current_cluster"
        wait_until(lambda: node.poll() is not None or (address.exists() and address.read_text()))
        assert node.returncode is None, log.read_text()
        return address.read_text()


@contextmanager
def local_cluster():
    """Its head runs no trial, and node 1 is its first worker."""
    folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))  # short, as sockets lie in it
    with reaped(folder):
        cluster = LocalCluster(folder)
        try:
            cluster.start_head()
            cluster.add(1)
            yield cluster
        finally:
            for number in list(cluster.nodes):
                with suppress(psutil.NoSuchProcess):
                    cluster.kill(number)
