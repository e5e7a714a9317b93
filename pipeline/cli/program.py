"""The command line: dispatch, signals and exit status."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import NoReturn

from pipeline.cli.commands import (
    best,
    cluster,
    compare,
    data,
    evaluate,
    export,
    leaderboard,
    list_searches,
    predict,
    remove,
    report,
    search,
    train,
    ui,
)
from pipeline.cli.examples import examples_of
from pipeline.cli.terminal import say, show_notices
from pipeline.errors import Interrupted, SearchFailed
from trainables.core.errors import InputError, is_disk_full, with_causes

COMMANDS = {
    "search": search,
    "train": train,
    "list": list_searches,
    "leaderboard": leaderboard,
    "ui": ui,
    "report": report,
    "best": best,
    "compare": compare,
    "export": export,
    "predict": predict,
    "evaluate": evaluate,
    "data": data,
    "remove": remove,
    "cluster": cluster,
}
FAILED, BAD_INPUT, SIGNAL_BASE = 1, 2, 128


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


class _Formatter(argparse.HelpFormatter):
    """Wraps a description, and leaves the lines of examples as they are."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return text if "\n" in text else super()._fill_text(text, width, indent)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import PackageNotFoundError, version  # slow to import

        try:
            print(f"spantune {version('spantune')}")
        except PackageNotFoundError:
            print("spantune, not installed")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="spantune",
        description="Hyperparameter search for extractive question answering.",
        epilog=examples_of("spantune"),
        formatter_class=_Formatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            epilog=examples_of(name),
            formatter_class=_Formatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.set_defaults(handler=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    def dispatch() -> None:
        options = build_parser().parse_args(arguments)
        options.handler(options)

    status, message = run_guarded(dispatch)
    if message:
        say(message if status > SIGNAL_BASE else f"error: {message}")
    return status


def run_guarded(work: Callable[[], None]) -> tuple[int, str]:
    """Does the work under our signal handlers. Returns the exit status, and the message if it ended early."""
    show_notices()
    received: list[int] = []

    def interrupt(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        raise Interrupted

    if isinstance(sys.stdout, io.TextIOWrapper):  # a result must not be lost to an ASCII locale
        sys.stdout.reconfigure(errors="backslashreplace")
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    handled = [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
    before = {number: signal.signal(number, interrupt) for number in handled}
    try:
        work()
        sys.stdout.flush()
    except InputError as error:
        return BAD_INPUT, str(error)
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return SIGNAL_BASE + signal.SIGPIPE, ""
    except (KeyboardInterrupt, Exception) as error:
        if received:  # a library may have turned the interruption into an error of its own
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
