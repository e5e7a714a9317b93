"""Starts a private Ray on this machine, which listens on loopback and calls nobody.

Ray reads its settings when it is imported, so `configure` must run before that.
"""

import logging
import os
import random
import secrets
import shlex
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.errors import SearchFailed
from pipeline.execution.ray_private import signals_held, without_needless_processes, without_waiting_for_agents
from pipeline.execution.reaper import reaped
from pipeline.plan.machine import memory_for_trials
from trainables.core.hardware import granted_cores

OBJECT_STORE_BYTES = 100 * 2**20
"""The object store is near Ray's minimum, because only reports pass through it."""
LONGEST_TEMP_ROOT = 20
"""The longest path of a temporary folder that Ray can use.

Its sockets lie some 80 characters below that, and a socket's path has at most 107.
"""

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # Despite its name, this keeps Ray on loopback.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output prints a banner even at verbose=0.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the current folder, with all its runs.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}
ENVIRONMENT = QUIET | LOOPBACK_ONLY | {"RAY_AUTH_MODE": "token"}
BESIDE_BUSY_PROGRAMS = {
    "RAY_prestart_worker_first_driver": "0",  # Ray would start a worker for each core, which no trial would use.
    "RAY_worker_niceness": "0",  # At Ray's own 15, a worker gets a thirtieth of a core that another program wants.
    "RAY_worker_register_timeout_seconds": "600",
    "RAY_agent_register_timeout_ms": "600000",
}
AGENT_PORTS = range(20000, 32768)
"""No system hands these ports out by itself, so one that is free now stays free until Ray's agent takes it."""


def configure() -> None:
    """Sets the environment that keeps Ray on loopback, behind a random token. It raises if Ray was imported without."""
    if "ray" in sys.modules and any(os.environ.get(key) != value for key, value in ENVIRONMENT.items()):
        raise RuntimeError("Ray was imported before it was restricted to loopback. Use spantune.search.")
    os.environ.update(BESIDE_BUSY_PROGRAMS | dict(os.environ) | ENVIRONMENT)
    if "ray" not in sys.modules:
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)


@contextmanager
def embedded_ray(gpus: int) -> Iterator[Path]:
    """Runs a private Ray, and yields a scratch folder that lasts as long as that Ray does."""
    configure()
    import ray

    usual = os.path.realpath(tempfile.gettempdir())
    root = usual if len(usual) <= LONGEST_TEMP_ROOT else "/tmp"
    scratch = Path(tempfile.mkdtemp(prefix="spantune-", dir=root)).resolve()
    with reaped(scratch):
        try:
            _start(scratch, gpus)
            yield scratch
        finally:
            ray.shutdown()


def _start(scratch: Path, gpus: int) -> None:
    import ray

    # Ray hands this path to a shell as it is, so with an unquoted space in it no worker would start.
    python = shlex.quote(sys.executable)
    try:
        with signals_held(), without_needless_processes(), without_waiting_for_agents(_free_port()):
            ray.init(
                address="local",
                num_cpus=granted_cores(),
                num_gpus=gpus,
                resources={"TPU": 0},  # Detecting TPUs would ask the cloud metadata addresses.
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                runtime_env={} if python == sys.executable else {"py_executable": python},
                _memory=memory_for_trials(),
                _temp_dir=str(scratch),
            )
    except Exception as error:  # Ray raises plain Exceptions too.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise SearchFailed(
            f"Ray cannot start on this machine ({cause}). That is most often a lack of memory, of space in "
            f"{scratch.parent} or of free cores. Once that is mended, the same command goes on."
        ) from error


def _free_port() -> int:
    for port in random.SystemRandom().sample(AGENT_PORTS, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")
