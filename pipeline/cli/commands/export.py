"""The command `export`, which writes a run's winner or a download as a folder that stands alone."""

import argparse

from pipeline.cli.options import add_data_options, add_options, reading_from, whole_number
from pipeline.cli.terminal import say
from pipeline.export.labelled import Labelled, read_labelled
from pipeline.export.options import ExportOptions
from pipeline.store.runs import Home
from trainables.core.errors import InputError, printable
from trainables.core.files import user_path
from trainables.inference.model_folders import is_download


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `export`."""
    parser.add_argument("run", metavar="RUN", help="a run's name, hf:OWNER/NAME, or a `transformers` folder")
    parser.add_argument("folder", metavar="DIR", type=user_path, help="a new or empty folder")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an earlier export in DIR, and keep your own files there"
    )
    parser.add_argument("--onnx", action="store_true", help="convert the model to ONNX, which answers without torch")
    parser.add_argument(
        "--int8", action="store_true", help="as --onnx, with int8 weights: smaller, and faster on a CPU"
    )
    parser.add_argument(
        "--precision", metavar="SHARE", type=float, help="abstain until this share of the answers is right, as in 0.9"
    )
    parser.add_argument(
        "--max-latency", metavar="MS", type=float, help="take the best trial that answers within this time"
    )
    parser.add_argument("--mlflow", action="store_true", help="add what `mlflow models serve -m DIR` needs")
    parser.add_argument(
        "--data", help="fit the threshold, the confidence and --precision on this file, or on this data set's dev split"
    )
    parser.add_argument("--max-questions", metavar="N", type=whole_number(1), help="use at most N questions of --data")
    add_data_options(parser)
    add_options(parser, "home")


def run(options: argparse.Namespace) -> None:
    """Exports the named run or download, and prints the folder."""
    asked = ExportOptions(options.onnx, options.int8, options.precision, options.max_latency, options.mlflow)
    if options.data is None and (options.max_questions or options.columns or options.encoding or options.shares):
        raise InputError(
            "--max-questions, --column, --encoding and --shares are for --data. Give it, or leave them out."
        )
    is_run = "/" not in options.run and (options.home / "runs" / options.run[:100] / "run.json").exists()
    if not is_run and is_download(options.run):
        _export_download(options, asked)
    else:
        _export_run(options, asked)
    print(options.folder)


def _export_run(options: argparse.Namespace, asked: ExportOptions) -> None:
    from pipeline.export.folder import export_winner
    from pipeline.store.overlap import scored_on

    if "/" in options.run:
        raise InputError(
            f"'{printable(options.run)}' is no run's name, and no `transformers` folder. "
            "For a model on the hub, write hf:OWNER/NAME."
        )
    chosen = Home(options.home).find_run(options.run)
    best = export_winner(chosen, options.folder, options.overwrite, asked, _read_data(options))
    on_sample = " on the SAMPLE" if chosen.record.is_sample else ""
    had = "whose trial had" if asked.converts or asked.precision or options.data else "with"
    measure = "dev F1" if scored_on(chosen, best) == "dev" else "cross-validated F1"
    say(f"Exported {best.name} of '{chosen.name}', {had} {best.metrics['f1']:.2f} {measure}{on_sample}.")


def _export_download(options: argparse.Namespace, asked: ExportOptions) -> None:
    from pipeline.export.folder import export_download

    if asked.max_latency is not None:
        raise InputError("--max-latency chooses among a run's trials. Leave it out for a download.")
    if asked.precision is not None and options.data is None:
        raise InputError("--precision is fitted on labelled questions. Name them with --data.")
    export_download(options.run, options.folder, options.overwrite, asked, _read_data(options))
    say(f"Exported {printable(options.run)}.")


def _read_data(options: argparse.Namespace) -> Labelled | None:
    return None if options.data is None else read_labelled(options.data, reading_from(options), options.max_questions)
