"""A private Ray on this machine, which listens on loopback and calls nobody.

Ray reads these settings when it is imported, so `configure` must run before that.
"""

import logging
import os
import secrets
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.execution.ray_private import signals_held, without_api_server
from pipeline.execution.reaper import reaped
from pipeline.plan.memory import memory_for_trials
from trainables.core.cores import granted_cores

OBJECT_STORE_BYTES = 100 * 2**20
"""Near Ray's minimum: only reports pass through it."""
LONGEST_TEMP_ROOT = 20
"""Ray's sockets lie some 80 characters below it, and a socket's path has at most 107."""

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even at verbose=0
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}
ENVIRONMENT = QUIET | LOOPBACK_ONLY | {"RAY_AUTH_MODE": "token"}


def configure() -> None:
    if "ray" in sys.modules and any(os.environ.get(key) != value for key, value in ENVIRONMENT.items()):
        raise RuntimeError("Ray was imported before it was restricted to loopback. Use spantune.search.")
    os.environ.update(ENVIRONMENT)
    if "ray" not in sys.modules:
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)


@contextmanager
def embedded_ray(gpus: int) -> Iterator[Path]:
    """Yields a scratch folder that lasts as long as Ray does."""
    configure()
    import ray

    root = tempfile.gettempdir() if len(tempfile.gettempdir()) <= LONGEST_TEMP_ROOT else "/tmp"
    scratch = Path(tempfile.mkdtemp(prefix="spantune-", dir=root)).resolve()
    with reaped(scratch):
        try:
            with signals_held(), without_api_server():
                ray.init(
                    address="local",
                    num_cpus=granted_cores(),
                    num_gpus=gpus,
                    resources={"TPU": 0},  # detecting TPUs asks those addresses too
                    object_store_memory=OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.CRITICAL,
                    runtime_env=_quoted_python(),
                    _memory=memory_for_trials(),
                    _temp_dir=str(scratch),
                )
            yield scratch
        finally:
            ray.shutdown()


def _quoted_python() -> dict[str, str]:
    """Ray hands this path to a shell as it is, so with a space in it no worker would start."""
    quoted = shlex.quote(sys.executable)
    return {} if quoted == sys.executable else {"py_executable": quoted}
