"""The command line: the table of commands, their parser and `main`."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple, NoReturn

from pipeline.cli.commands import compare, data, evaluate, export, predict, runs, search, serve
from pipeline.cli.options import add_search_options
from pipeline.cli.terminal import run_guarded, say
from pipeline.errors import SIGNAL_BASE
from trainables.core.errors import InputError

if sys.platform == "win32":
    from pipeline.cli.commands import cluster_on_windows as cluster
else:
    from pipeline.cli.commands import cluster


class Command(NamedTuple):
    """One command of the program, with what its `--help` says."""

    description: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], None]
    examples: list[str]


EXAMPLES = [
    "search adapt --data questions.csv --name mine",
    "export mine my-model",
    'predict my-model --question "Who wrote it?" --context "It was written by Ada."',
    "search --help",
]
COMMANDS = {
    "search": Command(
        "Run, resume or extend a search.",
        add_search_options,
        search.run_search,
        [
            "search adapt --data questions.csv --name mine",
            "search adapt --data more.csv --name next --set model=run:mine --hours 1 --refit",
            "search electra --scale smoke --data sample --name try",
            "search transformer --set 'learning_rate={low: 0.001, high: 0.01, log: true}' --trials auto --hours 2",
        ],
    ),
    "train": Command(
        "Run a search's default configuration once, without Ray.",
        search.add_train_arguments,
        search.run_search,
        ["train transformer --data sample --scale smoke", "train albert --set model=roberta-base --json"],
    ),
    "list": Command(
        "List the built-in searches and their ranges, or print one's file.",
        search.add_list_arguments,
        search.run_list,
        ["list", "list adapt > mine.yaml"],
    ),
    "leaderboard": Command(
        "Show a run's trials, best first, also while it runs.",
        runs.add_leaderboard_arguments,
        runs.run_leaderboard,
        ["leaderboard", "leaderboard mine --csv > trials.csv"],
    ),
    "ui": Command(
        "Catch MLflow up with the home's runs, and open its UI on one's leaderboard.",
        runs.add_ui_arguments,
        runs.run_ui,
        ["ui", "ui mine --port 5001 --no-browser"],
    ),
    "report": Command(
        "Write a run's verdict, leaderboard, charts and wrong answers as one HTML page that stands alone.",
        runs.add_report_arguments,
        runs.run_report,
        ["report mine"],
    ),
    "best": Command(
        "Print a run's winning settings as a search file that `train` runs.",
        runs.add_best_arguments,
        runs.run_best,
        ["best mine > tuned.yaml"],
    ),
    "compare": Command(
        "Put runs, exports, hub models and prediction files side by side. With none, list the runs and their winners.",
        compare.add_arguments,
        compare.run,
        [
            "compare",
            "compare mine hf:deepset/roberta-base-squad2",
            "compare my-model theirs.predictions.json --data new-questions.csv --json",
        ],
    ),
    "export": Command(
        "Write a run's winner, or a download, as a folder that stands alone, with a model card.",
        export.add_arguments,
        export.run,
        ["export mine my-model"],
    ),
    "predict": Command(
        "Answer a data set's questions, or a single one, with an export or a download.",
        predict.add_arguments,
        predict.run,
        [
            'predict my-model --question "Who wrote it?" --context "It was written by Ada."',
            "predict hf:deepset/roberta-base-squad2 questions.csv",
            "predict my-model new-questions.txt --documents policies --label-studio tasks.json",
        ],
    ),
    "serve": Command(
        "Answer questions over HTTP and on a small page, with an export or a download.",
        serve.add_arguments,
        serve.run,
        ["serve my-model", "serve my-model --documents policies --port 8080"],
    ),
    "evaluate": Command(
        "Score a predictions file as the official SQuAD 2.0 script does, with the papers' metrics beside.",
        evaluate.add_arguments,
        evaluate.run,
        ["evaluate questions.csv predictions.json"],
    ),
    "data": Command(
        "Read a data set, and say what was found, repaired and left out.",
        data.add_arguments,
        data.run,
        ["data questions.csv", "data reviews.csv --column context=review --column answer=span"],
    ),
    "remove": Command(
        "Delete runs with their data, their models and their MLflow records, or free the cache.",
        runs.add_remove_arguments,
        runs.run_remove,
        ["remove try", "remove --cache"],
    ),
    "cluster": Command(
        "Check a running cluster, and run searches on it as Ray jobs.",
        cluster.add_arguments,
        cluster.run,
        ["cluster check", "cluster submit electra --hours 8", "cluster logs electra --follow"],
    ),
}


class _Parser(argparse.ArgumentParser):
    """A parser that reports a bad argument as any other bad input is reported."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


class _Formatter(argparse.HelpFormatter):
    """Wraps a description, and leaves the lines of examples as they are."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return text if "\n" in text else super()._fill_text(text, width, indent)


def _version_text() -> str:
    try:
        return f"spantune {version('spantune')}"
    except PackageNotFoundError:
        return "spantune, not installed"


def _help_of(description: str, examples: Sequence[str]) -> dict[str, Any]:
    """Returns the arguments of a parser whose help has this description and ends with these examples."""
    epilog = "\n".join(["examples:", *(f"  spantune {example}" for example in examples)])
    return {"description": description, "epilog": epilog, "formatter_class": _Formatter}


def build_parser() -> argparse.ArgumentParser:
    """Builds the parser of all commands. The parsed `handler` is the function that runs the chosen one."""
    parser = _Parser("spantune", **_help_of("Hyperparameter search for extractive question answering.", EXAMPLES))
    parser.add_argument("--version", action="version", version=_version_text(), help="print the version")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (description, add_arguments, run, examples) in COMMANDS.items():
        command = choices.add_parser(name, help=description, allow_abbrev=False, **_help_of(description, examples))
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
