"""Sends searches to a cluster as Ray jobs, from a machine outside it."""

import logging
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from pipeline.errors import SearchFailed
from pipeline.execution.connection import check_reachable, explain
from pipeline.execution.embedded_ray import QUIET
from trainables.core.errors import InputError, suggest

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
FORWARD_IT = "Name the head's job server, as in http://127.0.0.1:8265. `ray dashboard ray_cluster.yaml` forwards it."
ENTRY_POINT = "exec python -m pipeline.cluster.job_main"
RUN_KEY = "spantune.run"
STOP_SECONDS, POLL_SECONDS = 60, 1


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
