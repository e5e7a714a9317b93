"""Takes one step. Whatever happens to its command, the outcome is a result."""

import shlex
import sys
import time
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from benchmarks.gpu.machine import Machine
from benchmarks.gpu.results import Result
from benchmarks.gpu.steps import Attempt, Step
from benchmarks.supervisor import run_within
from pipeline.formatting import duration

TAIL_LINES, LONGEST_LINE = 40, 400


def command_line(arguments: list[str]) -> str:
    """Writes a step's command as a user would type it."""
    return shlex.join(["python", "-m", *arguments])


def take(step: Step, attempt: Attempt, machine: Machine, seconds: float) -> Result:
    """Runs a step's command for at most so many seconds, and returns whether it was done, failed or timed out."""
    arguments, output, log = step.arguments(attempt), attempt.file("out"), attempt.file("log")
    log.parent.mkdir(parents=True, exist_ok=True)
    started, before = datetime.now(UTC), time.monotonic()
    status = run_within(seconds, [sys.executable, "-m", *arguments], machine.environment, output, log)
    taken = time.monotonic() - before
    lines = [line for file in (output, log) for line in file.read_text(errors="replace").splitlines() if line.strip()]
    tail = [line[:LONGEST_LINE] for line in lines[-TAIL_LINES:]]
    if status is None:
        outcome: dict[str, Any] = {"state": "timed out", "summary": f"ended after {duration(seconds)}"}
    elif status:
        cause = next((line for line in reversed(tail) if line.startswith("error: ")), "".join(tail[-1:]))
        outcome = {"state": "failed", "summary": f"status {status}: {cause.removeprefix('error: ')}"}
    else:
        outcome = _read(step, attempt, machine)
    return Result(
        step=step.name,
        rehearsal=attempt.earlier.rehearsal,
        command=command_line(arguments),
        hardware=machine.description,
        torch=version("torch"),
        started=started.isoformat(timespec="seconds"),
        seconds=round(taken, 1),
        log=str(log),
        output_tail=[] if outcome["state"] == "done" else tail,
        **outcome,
    )


def _read(step: Step, attempt: Attempt, machine: Machine) -> dict[str, Any]:
    try:
        reading = step.read(attempt)
    except Exception as error:  # the steps after it are still worth their time
        return {"state": "failed", "summary": f"its figures cannot be read ({type(error).__name__}: {error})"}
    if machine.gpu and (others := sorted(each for each in reading.devices if each and machine.gpu not in each)):
        return {"state": "failed", "summary": f"it ran on {' and '.join(others)}, and not on the {machine.gpu}"}
    return {"state": "done", "summary": reading.summary, "figures": reading.figures}
