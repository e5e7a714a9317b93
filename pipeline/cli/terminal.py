"""Results go to standard output, and all else to standard error."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.formatting import duration, visible, without_passwords
from pipeline.notices import LOGGER

_STARTED = time.monotonic()


def say(message: str) -> None:
    print(visible(without_passwords(message), keep="\t\n"), file=sys.stderr, flush=True)


def timed(text: str) -> str:
    """Puts the time since the program began before the text."""
    return f"[{duration(time.monotonic() - _STARTED)}] {text}"


@contextmanager
def show_clock(activity: str) -> Iterator[None]:
    """Keeps one line with the activity and a running clock on a terminal. Shows nothing anywhere else."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with Live(console=console, get_renderable=lambda: timed(activity), transient=True, redirect_stdout=False):
        yield


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def show_notices() -> None:
    LOGGER.handlers, LOGGER.propagate = [_Notices()], False
    LOGGER.setLevel(logging.INFO)
