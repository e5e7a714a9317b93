"""Truncates, zeroes and deletes each kind of stored file, and checks every command that reads the file."""

import gc
import importlib
import io
import multiprocessing
import os
import shutil
import subprocess
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmarks.faults.stored import COMMANDS, Figures, Refused, fill_home

Result = TypeVar("Result")

PAGE_BYTES = 4096
FAULTS = ("tracebacks", "wrong_scores", "files_not_named")
OUTCOMES = ("same_results", "same_results_with_a_note", "partial_results", "refusals", *FAULTS)
SLOW_IMPORTS = (
    "torch._dynamo",
    "trainables.tasks.span",
    "trainables.inference.torch_backend",
    "pipeline.report.page",
    "pipeline.export.folder",
    "pipeline.export.mlflow_format",
    "pyarrow.dataset",
)


def truncate(file: Path) -> None:
    """Cuts a file to half its length."""
    os.truncate(file, file.stat().st_size // 2)


def zero(file: Path) -> None:
    """Zeroes the page in a file's middle, or all of a smaller file.

    It writes in place, so hard links share the damage.
    """
    size = file.stat().st_size
    start = size // 2 // PAGE_BYTES * PAGE_BYTES
    with file.open("r+b") as opened:
        opened.seek(start)
        opened.write(bytes(min(PAGE_BYTES, size - start)))


HARMS: dict[str, Callable[[Path], None]] = {"truncated": truncate, "zeroed": zero, "deleted": Path.unlink}


class Ending(NamedTuple):
    """The figures that a command gave, and all that it printed."""

    figures: Figures | None
    """The figures are None if the command gave no result."""
    said: str


def ending_of(command: Callable[[], Figures]) -> Ending:
    """Runs a command and captures its output, with the traceback of any unexpected error."""
    figures = None
    with redirect_stderr(io.StringIO()) as said, redirect_stdout(said):
        try:
            figures = command()
        except Refused:
            pass
        except Exception:
            traceback.print_exc()
    return Ending(figures, said.getvalue())


def judge(ending: Ending, sound: Figures, file: Path) -> str:
    """Returns which of OUTCOMES an ending is. A command may refuse, or leave figures out, only if it names the file."""
    if "Traceback (most" in ending.said or '  File "' in ending.said:
        return "tracebacks"
    if ending.figures == sound:
        return "same_results_with_a_note" if file.name in ending.said else "same_results"
    if ending.figures is not None and not ending.figures.items() <= sound.items():
        return "wrong_scores"
    if file.name not in ending.said:
        return "files_not_named"
    return "refusals" if ending.figures is None else "partial_results"


def measure_damage(scratch: Path) -> Counter[str]:
    """Harms each file in each way, and counts the outcomes of the commands that read it.

    Each command gets a fresh copy of the home, and a process of its own.
    """
    for module in SLOW_IMPORTS:
        importlib.import_module(module)
    work, pristine = scratch / "work", scratch / "pristine"
    work.mkdir()
    files = _apart(work, fill_home)
    work.rename(pristine)

    def attempt(command: str, harm: Callable[[], None] = lambda: None) -> Ending:
        shutil.rmtree(work, ignore_errors=True)
        subprocess.run(["cp", "-a", pristine, work], check=True)  # which keeps hard links
        harm()
        try:
            return _apart(work, partial(_give, command))
        except BrokenProcessPool:
            return Ending(None, traceback.format_exc())

    sound = {}
    for command in COMMANDS:
        figures, said = attempt(command)
        if not figures:
            raise RuntimeError(f"'{command}' fails on a sound home:\n{said}")
        sound[command] = figures
    counts = Counter(damaged_files=len(files), commands_given=0, **dict.fromkeys(OUTCOMES, 0))
    for file, commands in files.items():
        for name, harm in HARMS.items():
            endings = {command: attempt(command, partial(harm, work / file)) for command in commands}
            outcomes = {command: judge(ending, sound[command], Path(file)) for command, ending in endings.items()}
            counts.update(outcomes.values(), commands_given=len(commands))
            print(f"{file} {name}: {outcomes}", file=sys.stderr)
            for figures, said in (endings[command] for command in commands if outcomes[command] in FAULTS):
                print(said, figures or "", file=sys.stderr)
    return counts


def _give(command: str) -> Ending:
    return ending_of(COMMANDS[command])


def _apart(folder: Path, work: Callable[[], Result]) -> Result:
    """Does the work in a fork, which keeps the imports but no open database and nothing that a command remembered."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), os.chdir, (folder,)) as pool:
        return pool.submit(_and_close, work).result()


def _and_close(work: Callable[[], Result]) -> Result:
    """Does the work, and closes its databases.

    A fork would leave their pages in their logs, where no harm reaches them.
    """
    result = work()
    gc.collect()
    return result
