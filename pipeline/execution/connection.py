"""Reaches a running cluster: joins it as a driver, sends it jobs, and copies a user's own stages for its workers."""

import logging
import os
import re
import secrets
import shutil
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pipeline.errors import SearchFailed
from pipeline.execution.embedded_ray import LOOPBACK_ONLY, QUIET
from pipeline.execution.ray_private import signals_held, without_command_line
from trainables.core.cache import cached
from trainables.core.checksums import file_fingerprint, fingerprint
from trainables.core.errors import InputError, suggest, with_causes

AUTO = "auto"
CONNECT_SECONDS = 5
RUN_IT_THERE = "Run this on one of its nodes, or send it there with `spantune cluster submit`."
TOKEN_REMEDY = "Set RAY_AUTH_MODE=token, and put the cluster's token in ~/.ray/auth_token or RAY_AUTH_TOKEN."

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
FORWARD_IT = "Name the head's job server, as in http://127.0.0.1:8265. `ray dashboard ray_cluster.yaml` forwards it."
ENTRY_POINT = "exec python -m pipeline.cluster.job_main"
RUN_KEY = "spantune.run"
STOP_SECONDS, POLL_SECONDS = 60, 1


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


@contextmanager
def job_client(address: str | None) -> Iterator[Any]:
    """Yields a client of the head's job server, and turns its errors into messages for the user."""
    address = address or DEFAULT_ADDRESS
    if not address.startswith(("http://", "https://")):
        raise InputError(f"--address (or RAY_ADDRESS) {address}: {FORWARD_IT}")
    if not find_spec("aiohttp_cors"):
        raise SearchFailed('Ray jobs need more of Ray. Run pip install ".[cluster]" in Spantune\'s folder.')
    check_reachable(address, FORWARD_IT)
    os.environ.update(QUIET, RAY_API_SERVER_ADDRESS=address)  # Ray prefers this variable to its argument.
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    logging.disable(logging.INFO)  # Ray narrates its uploads.
    try:
        yield JobSubmissionClient(address)
    except BrokenPipeError:
        raise
    except (RuntimeError, OSError, AuthenticationError) as error:
        raise SearchFailed(f"the job server at {address}: {explain(error)}") from error
    finally:
        logging.disable(logging.NOTSET)


def start_job(client: Any, name: str, folder: str, metadata: dict[str, str]) -> str:
    """Uploads a folder and starts the command that is packed in it. Returns the job's id, which begins with `name`."""
    # Ray gives a job three seconds to stop, in which MLflow might not hear of it.
    environment = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS), "PYTHONUNBUFFERED": "1"}
    return client.submit_job(
        entrypoint=ENTRY_POINT,
        submission_id=f"{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-') or 'search'}-{secrets.token_hex(3)}",
        runtime_env={"working_dir": folder, "env_vars": environment},
        metadata=metadata,
    )


def follow_job(client: Any, job: str) -> Iterator[str]:
    """Yields a job's output as it comes, and raises if the job does not succeed."""
    shown = 0
    while True:
        state, text = client.get_job_status(job), client.get_job_logs(job)
        yield text[shown:]
        shown = len(text)
        if state.is_terminal():
            break
        time.sleep(POLL_SECONDS)
    if state.value != "SUCCEEDED":
        cause = (client.get_job_info(job).message or "").partition(", last available logs")[0]
        raise SearchFailed(f"job {job} {state.value.lower()}. {cause}".rstrip())


def stop_job(client: Any, job: str) -> None:
    """Stops a job, and waits until it has ended."""
    client.stop_job(job)
    while not client.get_job_status(job).is_terminal():
        time.sleep(POLL_SECONDS)


def find_searches(client: Any, wanted: str | None) -> list[Any]:
    """Returns our jobs with this id or run name, or all of ours if none is wanted, oldest first."""
    ours = sorted((job for job in client.list_jobs() if RUN_KEY in (job.metadata or {})), key=lambda j: j.start_time)
    found = [job for job in ours if wanted in (None, job.submission_id, job.metadata[RUN_KEY])]
    if wanted and not found:
        hint = suggest(wanted, [job.submission_id for job in ours]) if ours else "None has been submitted."
        raise InputError(f"this cluster has no job or run named '{wanted}'. {hint}")
    return found


def job_row(job: Any) -> dict[str, Any]:
    """Returns a job's id, run, state and duration, for `cluster status`."""
    seconds = (job.end_time or 1000 * time.time()) / 1000 - job.start_time / 1000
    state = job.status.value.lower()
    return {"job": job.submission_id, "run": job.metadata[RUN_KEY], "state": state, "seconds": max(0.0, seconds)}


def stage_files(folder: Path, stages: Iterable[str]) -> list[Path]:
    """Returns the modules and packages beside a search file, or nothing if none of its stages is among them."""
    names = {stage.partition(":")[0].partition(".")[0] for stage in stages if ":" in stage}
    if not any((folder / name).is_dir() or (folder / f"{name}.py").is_file() for name in names):
        return []
    packages = {path.parent for path in folder.glob("*/__init__.py")} | {folder / name for name in names}
    return sorted([*folder.glob("*.py"), *(file for package in packages for file in package.rglob("*.py"))])


def copy_files(files: Iterable[Path], folder: Path, target: Path) -> None:
    """Copies files from below `folder` to the same places below `target`."""
    for file in files:
        copy = target / file.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def shared_copy(folder: Path | None, stages: Iterable[str], cache: Path) -> Path | None:
    """Copies the user's own stages into the shared cache, and returns their folder there, or None if there are none."""
    if folder is None or not (files := stage_files(folder, stages)):
        return None
    key = fingerprint({str(file.relative_to(folder)): file_fingerprint(file) for file in files})
    return cached(cache / f"stages-{key}", lambda draft: copy_files(files, folder, draft))
