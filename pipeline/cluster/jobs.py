"""Searches as Ray jobs, from a machine outside the cluster."""

import argparse
import json
import logging
import os
import re
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pipeline.cluster.bundle import head_arguments, pack_search, write_command
from pipeline.cluster.connection import TOKEN_REMEDY, check_reachable, is_refusal
from pipeline.display.messages import duration, say
from pipeline.errors import SearchFailed
from pipeline.tuning.embedded_ray import QUIET
from trainables.errors import InputError, suggest

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
FORWARD_IT = "Name the head's job server, as in http://127.0.0.1:8265. `ray dashboard ray_cluster.yaml` forwards it."
ENTRY_POINT = "exec python -m pipeline.cluster.job_main"
RUN_KEY = "spantune.run"
STOP_SECONDS, POLL_SECONDS = 60, 1


def check(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_command(["cluster", "check", *head_arguments(options)], Path(folder))
        with _client(options.address) as client:
            _follow(client, _start(client, "check", folder, {}))


def submit(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_command(pack_search(options, Path(folder)), Path(folder))
        name = options.name or Path(options.search).stem
        with _client(options.address) as client:
            job = _start(client, name, folder, {RUN_KEY: name})
            print(job, flush=True)
            say("The search runs on the cluster. See `spantune cluster status`, `logs` and `stop`.")
            if options.follow:
                _follow(client, job)


def status(options: argparse.Namespace) -> None:
    with _client(options.address) as client:
        rows = [_row(job) for job in _searches(client, options.job)]
    if options.json:
        print(json.dumps(rows, indent=1))
        return
    for row in rows:
        print(f"{row['job']}  {row['state']:<9}  {duration(row['seconds']):>8}  run '{row['run']}'")
    if not rows:
        say("No search has been submitted to this cluster.")


def logs(options: argparse.Namespace) -> None:
    with _client(options.address) as client:
        if not (found := _searches(client, options.job)):
            raise InputError("no search has been submitted to this cluster. See `spantune cluster submit`.")
        if options.follow:
            _follow(client, found[-1].submission_id)
        else:
            print(client.get_job_logs(found[-1].submission_id), end="")


def stop(options: argparse.Namespace) -> None:
    with _client(options.address) as client:
        running = [job.submission_id for job in _searches(client, options.job) if not job.status.is_terminal()]
        if len(running) > 1 and not options.job:
            raise InputError(f"several searches are running. Name one: {', '.join(running)}.")
        for job in running:
            client.stop_job(job)
            while not client.get_job_status(job).is_terminal():
                time.sleep(POLL_SECONDS)
            print(f"Stopped {job}. Submit the same search again to resume it.")
        if not running:
            say("No such search is running.")


@contextmanager
def _client(address: str | None) -> Iterator[Any]:
    address = address or DEFAULT_ADDRESS
    if not address.startswith(("http://", "https://")):
        raise InputError(f"--address (or RAY_ADDRESS) {address}: {FORWARD_IT}")
    if not find_spec("aiohttp_cors"):
        raise SearchFailed('Ray jobs need more of Ray. Run pip install ".[cluster]" in Spantune\'s folder.')
    check_reachable(address, FORWARD_IT)
    os.environ.update(QUIET, RAY_API_SERVER_ADDRESS=address)  # which Ray puts before its argument
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    logging.disable(logging.INFO)  # Ray narrates its uploads
    try:
        yield JobSubmissionClient(address)
    except BrokenPipeError:
        raise
    except (RuntimeError, OSError, AuthenticationError) as error:
        cause = f"it refuses this token. {TOKEN_REMEDY}" if is_refusal(error) else " ".join(str(error).split())[:400]
        raise SearchFailed(f"the job server at {address}: {cause}") from error
    finally:
        logging.disable(logging.NOTSET)


def _start(client: Any, name: str, folder: str, metadata: dict[str, str]) -> str:
    # Ray gives a job three seconds to stop, in which MLflow might not hear of it.
    environment = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS), "PYTHONUNBUFFERED": "1"}
    return client.submit_job(
        entrypoint=ENTRY_POINT,
        submission_id=f"{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-') or 'search'}-{secrets.token_hex(3)}",
        runtime_env={"working_dir": folder, "env_vars": environment},
        metadata=metadata,
    )


def _follow(client: Any, job: str) -> None:
    shown = 0
    while True:
        state, text = client.get_job_status(job), client.get_job_logs(job)
        print(text[shown:], end="", flush=True)
        shown = len(text)
        if state.is_terminal():
            break
        time.sleep(POLL_SECONDS)
    if state.value != "SUCCEEDED":
        cause = (client.get_job_info(job).message or "").partition(", last available logs")[0]
        raise SearchFailed(f"job {job} {state.value.lower()}. {cause}".rstrip())


def _searches(client: Any, wanted: str | None) -> list[Any]:
    """Oldest first."""
    ours = sorted((job for job in client.list_jobs() if RUN_KEY in (job.metadata or {})), key=lambda j: j.start_time)
    found = [job for job in ours if wanted in (None, job.submission_id, job.metadata[RUN_KEY])]
    if wanted and not found:
        hint = suggest(wanted, [job.submission_id for job in ours]) if ours else "None has been submitted."
        raise InputError(f"this cluster has no job or run named '{wanted}'. {hint}")
    return found


def _row(job: Any) -> dict[str, Any]:
    seconds = (job.end_time or 1000 * time.time()) / 1000 - job.start_time / 1000
    state = job.status.value.lower()
    return {"job": job.submission_id, "run": job.metadata[RUN_KEY], "state": state, "seconds": max(0.0, seconds)}
