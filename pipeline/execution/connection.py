"""Joins a running cluster as a driver."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from pipeline.errors import SearchFailed
from pipeline.execution.embedded_ray import LOOPBACK_ONLY, QUIET
from pipeline.execution.ray_private import signals_held, without_command_line
from trainables.core.errors import InputError, with_causes

AUTO = "auto"
CONNECT_SECONDS = 5
RUN_IT_THERE = "Run this on one of its nodes, or send it there with `spantune cluster submit`."
TOKEN_REMEDY = "Set RAY_AUTH_MODE=token, and put the cluster's token in ~/.ray/auth_token or RAY_AUTH_TOKEN."


def check_reachable(address: str, remedy: str) -> str:
    """Raises unless something answers at the address, and returns its host. Ray itself would retry for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        host = port = None
    if not (host and port):
        raise InputError(f"--address (or RAY_ADDRESS) {address}: it needs a host and a port. {remedy}")
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        raise SearchFailed(f"no cluster answers at {address} ({error.strerror or error}). {remedy}") from error
    return host


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Keeps this process joined to a running cluster, as its driver. The address is the head's, or "auto"."""
    if "://" in address:
        raise InputError(
            f"--address (or RAY_ADDRESS) {address}: a search runs on one of the cluster's nodes. Send it there with "
            "`spantune cluster submit`, name the head as HOST:6379 from a node, or pass --address local."
        )
    os.environ.update(QUIET)
    if address != AUTO and check_reachable(address, "Name the head as HOST:6379.") in ("127.0.0.1", "localhost"):
        os.environ.update({key: os.environ.get(key, value) for key, value in LOOPBACK_ONLY.items()})
    import ray

    try:
        with signals_held(), without_command_line():
            ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except Exception as error:
        raise SearchFailed(f"cannot join the cluster at {address}: {explain(error, RUN_IT_THERE)}") from error
    else:
        yield
    finally:
        ray.shutdown()


def explain(error: Exception, remedy: str = "") -> str:
    """Puts an error of Ray's into a sentence or two. `remedy` follows those that have no known remedy of their own."""
    text = " ".join(str(error).split())[:400]
    if any("authenticat" in f"{type(each).__name__} {each}".lower() for each in with_causes(error)):
        return f"it refuses this token. {TOKEN_REMEDY}"
    if "Version mismatch" in text:
        return f"{text} Install the cluster's versions here."
    return f"{text} {remedy}".rstrip()
