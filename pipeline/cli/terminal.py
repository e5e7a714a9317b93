"""How a command meets its terminal: messages, signals and the exit status.

Results go to standard output, and all else to standard error.
"""

import io
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from pipeline.errors import BAD_INPUT, FAILED, SIGNAL_BASE, Interrupted, SearchFailed
from pipeline.formatting import duration, visible, without_passwords
from pipeline.notices import LOGGER
from trainables.core.errors import InputError, is_disk_full, with_causes

READER_GONE = SIGNAL_BASE + 13
"""The exit status of a program that SIGPIPE ended. Windows has no name for that signal."""
_STARTED = time.monotonic()


def say(message: str) -> None:
    """Prints a message to standard error, with passwords hidden and control characters spelt out."""
    print(visible(without_passwords(message), keep="\t\n"), file=sys.stderr, flush=True)


def print_json(result: object) -> None:
    """Prints a command's result as `--json` gives it."""
    print(json.dumps(result, indent=1))


def timed(text: str) -> str:
    """Puts the time since the program began before the text."""
    return f"[{duration(time.monotonic() - _STARTED)}] {text}"


@contextmanager
def show_clock(activity: str) -> Iterator[None]:
    """Shows the activity beside a running clock while the block runs, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with Live(console=console, get_renderable=lambda: timed(activity), transient=True, redirect_stdout=False):
        yield


class _Notices(logging.Handler):
    """Shows the logger's records as messages."""

    def emit(self, record: logging.LogRecord) -> None:
        say(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def show_notices() -> None:
    """Sends the records of the logger `spantune` to standard error, and nowhere else."""
    LOGGER.handlers, LOGGER.propagate = [_Notices()], False
    LOGGER.setLevel(logging.INFO)


def run_guarded(work: Callable[[], None]) -> tuple[int, str]:
    """Does the work with our signal handlers, and returns the exit status and the message of an early end."""
    show_notices()
    received: list[int] = []

    def interrupt(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        raise Interrupted

    if isinstance(sys.stdout, io.TextIOWrapper):  # A result must not be lost to an ASCII locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    handled = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` has it ignored.
        handled.append(signal.SIGHUP)
    before = {number: signal.signal(number, interrupt) for number in handled}
    try:
        work()
        sys.stdout.flush()
    except InputError as error:
        return BAD_INPUT, str(error)
    except ModuleNotFoundError as error:
        return FAILED, f"{error}. An install from `serving` only answers with ONNX exports. `pip install .` has it all."
    except BrokenPipeError:  # The reader has gone, as after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_GONE, ""
    except (KeyboardInterrupt, Exception) as error:
        if received:  # A library may have turned the interruption into an error of its own.
            return SIGNAL_BASE + received[0], "Interrupted."
        if not isinstance(error, SearchFailed) and is_disk_full(error):
            cause = str(list(with_causes(error))[-1]).partition("\n")[0]
            return FAILED, f"the disk is full ({cause}). Free some, and the same command goes on."
        if not isinstance(error, SearchFailed | OSError):
            raise
        return FAILED, str(error)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return 0, ""
