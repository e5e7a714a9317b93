"""Shows how far long work has got, on standard error: a bar on a terminal or in a notebook, and lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

SECONDS_BETWEEN_LINES = 10

Advance = Callable[[float], None]
"""A function that is told each finished batch's share of the whole work."""


def no_progress(share: float) -> None:
    """Stands in for an `Advance` where nobody watches."""


def scaled(advance: Advance, share: float) -> Advance:
    """Returns the `Advance` for a step that is this share of the work."""
    return lambda done: advance(done * share)


def showing_progress(questions: int, is_wanted: bool = True) -> AbstractContextManager[Advance]:
    """Shows the progress of answering this many questions, and yields the `Advance` that moves it."""
    return showing_work("Answering", questions, "question", is_wanted)


@contextmanager
def showing_work(verb: str, count: int, noun: str, is_wanted: bool) -> Iterator[Advance]:
    """Shows the progress of work on `count` things, under a title such as "Reading 3 files"."""
    if not (count and is_wanted):
        yield no_progress
        return
    from rich.console import Console
    from rich.progress import Progress

    console, title = Console(stderr=True), f"{verb} {count:,} {noun}{'s' * (count != 1)}"
    if not (console.is_interactive or console.is_jupyter):
        yield _plain_lines(title)
        return
    with Progress(console=console, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1)
        yield partial(bar.advance, task)
        bar.update(task, completed=1)  # the shares' sum is rounded


def _plain_lines(title: str) -> Advance:
    done, last_line = 0.0, time.monotonic()

    def advance(share: float) -> None:
        nonlocal done, last_line
        done += share
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            print(f"{title}: {min(done, 1):.0%}", file=sys.stderr, flush=True)
            last_line = time.monotonic()

    return advance
