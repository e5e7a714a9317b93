"""How far the answering has got, on standard error: a bar on a terminal or in a notebook, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

SECONDS_BETWEEN_LINES = 10

Advance = Callable[[float], None]
"""Is told each batch's share of the whole work."""


def scaled(advance: Advance, share: float) -> Advance:
    """For a step that is this share of the work."""
    return lambda done: advance(done * share)


@contextmanager
def showing_progress(questions: int, is_wanted: bool = True) -> Iterator[Advance]:
    """Yields what to tell each share of the work."""
    if not (questions and is_wanted):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console, title = Console(stderr=True), f"Answering {questions:,} question{'s' * (questions != 1)}"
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
