"""The command line: the table of commands, their parser and `main`."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import NamedTuple, NoReturn

from pipeline.cli.commands import compare, data, evaluate, export, predict, runs, search, serve
from pipeline.cli.help_layout import command_help, program_help
from pipeline.cli.options import add_search_options
from pipeline.cli.terminal import run_guarded, say
from pipeline.errors import SIGNAL_BASE
from trainables.core.errors import InputError

if sys.platform == "win32":
    from pipeline.cli.commands import cluster_on_windows as cluster
else:
    from pipeline.cli.commands import cluster


class Command(NamedTuple):
    """One command of the program. What its `--help` says is in `help_texts`."""

    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], None]


COMMANDS = {
    "search": Command(add_search_options, search.run_search),
    "train": Command(search.add_train_arguments, search.run_search),
    "list": Command(search.add_list_arguments, search.run_list),
    "leaderboard": Command(runs.add_leaderboard_arguments, runs.run_leaderboard),
    "ui": Command(runs.add_ui_arguments, runs.run_ui),
    "report": Command(runs.add_report_arguments, runs.run_report),
    "best": Command(runs.add_best_arguments, runs.run_best),
    "compare": Command(compare.add_arguments, compare.run),
    "export": Command(export.add_arguments, export.run),
    "predict": Command(predict.add_arguments, predict.run),
    "serve": Command(serve.add_arguments, serve.run),
    "evaluate": Command(evaluate.add_arguments, evaluate.run),
    "data": Command(data.add_arguments, data.run),
    "remove": Command(runs.add_remove_arguments, runs.run_remove),
    "cluster": Command(cluster.add_arguments, cluster.run),
}


class _Parser(argparse.ArgumentParser):
    """A parser that reports a bad argument as any other bad input is reported."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _version_text() -> str:
    try:
        return f"spantune {version('spantune')}"
    except PackageNotFoundError:
        return "spantune, not installed"


def build_parser() -> argparse.ArgumentParser:
    """Builds the parser of all commands. The parsed `handler` is the function that runs the chosen one."""
    parser = _Parser("spantune", **program_help())
    parser.add_argument("--version", action="version", version=_version_text(), help="print the version")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (add_arguments, run) in COMMANDS.items():
        command = choices.add_parser(name, allow_abbrev=False, **command_help(name))
        add_arguments(command)
        command.set_defaults(handler=run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, by default that of `sys.argv`, and returns its exit status."""

    def dispatch() -> None:
        options = build_parser().parse_args(arguments)
        options.handler(options)

    status, message = run_guarded(dispatch)
    if message:
        say(message if status > SIGNAL_BASE else f"error: {message}")
    return status
