"""Takes every figure that needs a GPU, most valuable first, and writes each as soon as it has it.

The same command goes on with the steps that its file lacks. With local --data and --model it needs no network.
"""

import argparse
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from benchmarks.gpu.machine import choose_machine
from benchmarks.gpu.results import Result, Results
from benchmarks.gpu.schedule import TimeBudget, budget_for, least_minutes, pending
from benchmarks.gpu.steps import STEPS, Attempt, Step
from benchmarks.gpu.taking import command_line, take
from pipeline.cli.options import DATA_HELP, whole_number
from pipeline.cli.terminal import run_guarded, say, timed
from pipeline.errors import SearchFailed
from pipeline.formatting import duration
from pipeline.outputs import check_creatable, check_writable
from pipeline.plan.request import from_environment
from trainables.core.errors import InputError
from trainables.core.files import user_path
from trainables.datasets.sources import SAMPLE, SQUAD

BY_NAME = {step.name: step for step in STEPS}
REHEARSAL = "REHEARSAL on a CPU: these figures measure nothing."


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Parses the command line, and fills in the defaults that depend on other options."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--minutes", type=whole_number(1), required=True, metavar="N", help="end within this time")
    parser.add_argument("--out", type=user_path, required=True, metavar="FILE", help="the results, as JSON")
    parser.add_argument("--rehearse", action="store_true", help="run every step small on the CPU")
    parser.add_argument("--data", help=f"{DATA_HELP} (default: $SPANTUNE_DATA, else SQuAD 2.0, or sample to rehearse)")
    parser.add_argument("--model", default="albert/albert-base-v2", help="ALBERT-base, or a local copy")
    parser.add_argument("--work", type=user_path, metavar="DIR", help="the runs and the logs (default: FILE.work)")
    parser.add_argument("--step", action="append", choices=BY_NAME, help="take only these, even if FILE has them")
    parser.add_argument("--dry-run", action="store_true", help="only show the commands, which needs no GPU")
    options = parser.parse_args(arguments)
    options.data = options.data or from_environment("SPANTUNE_DATA") or (SAMPLE if options.rehearse else SQUAD)
    options.work = options.work or Path(f"{options.out}.work")
    return options


def steps_to_take(options: argparse.Namespace, results: Results) -> list[Step]:
    """Returns the steps that `--step` names, or else those not done yet. It raises if none fits into the minutes."""
    steps = [step for step in STEPS if step.name in options.step] if options.step else pending(STEPS, results)
    if options.minutes <= (least := min((least_minutes(step, options.rehearse) for step in steps), default=0)):
        raise InputError(f"no step that is left fits into --minutes {options.minutes}. Give more than {least:g}.")
    return steps


def attempt_at(step: Step, budget: TimeBudget, options: argparse.Namespace, results: Results) -> Attempt:
    """Prepares an attempt at a step, under a name that no run has had."""
    name = f"{'rehearsal-' * options.rehearse}{step.name}-{uuid.uuid4().hex[:6]}"
    return Attempt(name, budget.planned, options.data, options.model, options.work, results)


def show_commands(options: argparse.Namespace) -> None:
    """Prints the command and the time limit that each step would get, for `--dry-run`."""
    results, left = Results.open(options.out, options.rehearse), float(options.minutes)
    steps = steps_to_take(options, results)
    for place, step in enumerate(steps):
        if budget := budget_for(step, steps[place + 1 :], left, options.rehearse):
            print(f"# {step.name}: at most {duration(60 * budget.limit)}")
            print(command_line(step.arguments(attempt_at(step, budget, options, results))))
            left -= budget.planned if step.leaves_room else least_minutes(step, options.rehearse)
        else:
            print(f"# {step.name}: probably no time")


def measure(options: argparse.Namespace) -> None:
    """Takes each step that fits into the time left and saves its result at once. It raises at the end if any failed."""
    ends_at = time.monotonic() + 60 * options.minutes
    check_creatable(options.work / "logs")
    machine = choose_machine(options.rehearse)
    try:
        with FileLock(options.out.with_name(f".{options.out.name}.lock"), timeout=0):
            results = Results.open(options.out, options.rehearse)
            steps, before = steps_to_take(options, results), len(results.results)
            say(REHEARSAL if options.rehearse else f"On {machine.description}.")
            for place, step in enumerate(steps):
                if budget := budget_for(step, steps[place + 1 :], (ends_at - time.monotonic()) / 60, options.rehearse):
                    attempt = attempt_at(step, budget, options, results)
                    say(timed(f"{step.name}: at most {duration(60 * budget.limit)}; see {attempt.file('log')}"))
                    results.results.append(take(step, attempt, machine, 60 * budget.limit))
                    results.save(options.out)
                    say(timed(f"{step.name}: {describe(results.results[-1])}"))
    except Timeout as error:
        raise InputError(f"another benchmark is writing {options.out}. Wait for it to end.") from error
    print("\n".join(overview(results)))
    if failed := [result.step for result in results.results[before:] if result.state != "done"]:
        raise SearchFailed(f"no figures from {', '.join(failed)}. The same command tries again.")


def describe(result: Result) -> str:
    """Puts a result's state, time and main figures into one line."""
    return f"{result.state}, {duration(result.seconds)}: {result.summary}"


def overview(results: Results) -> Iterator[str]:
    """Yields the lines of the closing summary: the hardware, and then the state of each step."""
    if results.rehearsal:
        yield REHEARSAL
    yield from dict.fromkeys(f"On {result.hardware}, torch {result.torch}" for result in results.results)
    for name in BY_NAME:
        result = results.done(name) or next(reversed(results.attempts(name)), None)
        yield f"{name:<19}{describe(result) if result else 'not taken yet'}"


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the benchmark from the command line, and returns the exit status."""
    options = parse(arguments)

    def work() -> None:
        check_out(options.out)
        (show_commands if options.dry_run else measure)(options)

    status, message = run_guarded(work)
    if message:
        say(f"error: {message}" if status <= 2 else f"{message} The same command goes on with the steps not done.")
    return status


def check_out(path: Path) -> None:
    """Raises if `--out` cannot be written."""
    try:
        check_writable(path, overwrite=True)
    except InputError as error:  # its message names an option that this command lacks
        raise InputError(f"--out {path} is not a file that can be written. Name another.") from error


if __name__ == "__main__":
    sys.exit(main())
