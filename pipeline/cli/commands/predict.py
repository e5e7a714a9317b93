"""Answer a data set's questions, or a single one, with an exported model."""

import argparse
import codecs
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli.options import DATA_HELP, whole_number
from pipeline.cli.terminal import say
from pipeline.outputs import check_writable, write_text
from trainables.core.errors import InputError, printable
from trainables.core.files import user_path
from trainables.datasets.examples import NOTES

if TYPE_CHECKING:
    from trainables.datasets.examples import Split
    from trainables.datasets.sources import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=user_path, help="a folder that `export` wrote")
    parser.add_argument("data", metavar="DATA", nargs="?", help=f"{DATA_HELP}; a file needs no answers")
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=user_path, help='for {"id": "answer"} (default: standard output)'
    )
    parser.add_argument("--details", metavar="FILE", type=user_path, help="for JSON Lines with offsets and confidence")
    parser.add_argument("--overwrite", action="store_true", help="replace these files if they exist")
    parser.add_argument("--split", choices=("train", "dev", "test"), help="default: all of a single file, or else dev")
    parser.add_argument(
        "--max-questions", metavar="N", type=whole_number(1), help="only those that a search's max_questions keeps"
    )
    parser.add_argument("--question", help="one question, in place of DATA")
    parser.add_argument("--context", help="the text to find its answer in")


def run(options: argparse.Namespace) -> None:
    from trainables.inference.manifest import check_model

    _check_choice(options)
    check_model(options.model)
    if options.data is None:
        _answer_one(options)
    else:
        _answer_data(options)


def _check_choice(options: argparse.Namespace) -> None:
    if options.data is not None:
        if options.question is not None or options.context is not None:
            raise InputError("give either DATA, or --question with --context, and not both.")
        return
    if not (options.question or "").strip() or not (options.context or "").strip():
        raise InputError("nothing to answer. Name DATA, or give both --question and --context some text.")
    for name in ("details", "split", "max_questions"):
        if getattr(options, name):
            raise InputError(f"--{name.replace('_', '-')} is for DATA. Leave it out with --question.")


def _answer_one(options: argparse.Namespace) -> None:
    from trainables.inference.answerer import Answerer

    _check_outputs(options, [])
    _deliver(_as_json(asdict(Answerer(options.model).answer(options.question, options.context))), options.output)


def _answer_data(options: argparse.Namespace) -> None:
    from trainables.datasets.sources import find_source
    from trainables.inference.answerer import Answerer

    source = find_source(options.data)
    _check_outputs(options, list(source.files.values()))
    split = _read(source, options.split).cut(options.max_questions)
    found = Answerer(options.model).answer_many((q.text, split.contexts[q.context].text) for q in split.questions)
    by_id = {question.id: each for question, each in zip(split.questions, found, strict=True)}
    _check_outputs(options, [])  # a file may have appeared meanwhile
    _deliver(_as_json({key: each.answer for key, each in by_id.items()}, indent=1), options.output)
    if options.details:
        _deliver("\n".join(_as_json({"id": key, **asdict(each)}) for key, each in by_id.items()), options.details)
    answered = sum(bool(each.answer) for each in found)
    say(f"Found an answer to {answered:,} of {len(found):,} questions.")


def _read(source: "Source", name: str | None) -> "Split":
    """The questions that `evaluate` takes, given the same DATA and --split."""
    if (split := source.read_one(name, with_answers=False)) is None:
        raise InputError(f"{printable(source.label)}: has no {name} split. Choose another with --split.")
    for note, count in split.notes.items():
        say(NOTES[note].format(count))
    return split


def _check_outputs(options: argparse.Namespace, data_files: list[Path]) -> None:
    from trainables.inference.manifest import model_files

    if options.output and options.output == options.details:
        raise InputError(f"{options.output} is named by both -o and --details. Give each its own file.")
    for path in filter(None, (options.output, options.details)):
        if path.is_file() and any(map(path.samefile, (*data_files, *model_files(options.model)))):
            raise InputError(f"{path} is an input of this command, so even --overwrite keeps it. Name another file.")
        check_writable(path, options.overwrite)


def _as_json(value: object, indent: int | None = None) -> str:
    """Readable in any script, but with escapes for the characters that could steer a terminal."""
    return _escaped(json.dumps(value, ensure_ascii=False, indent=indent), str.isprintable)


def _escaped(text: str, is_kept: Callable[[str], bool]) -> str:
    return "".join(each if is_kept(each) or each == "\n" else json.dumps(each)[1:-1] for each in text)


def _deliver(text: str, path: Path | None) -> None:
    if path is None:
        is_utf8 = codecs.lookup(sys.stdout.encoding or "utf-8").name == "utf-8"  # or it would be no valid JSON
        print(text if is_utf8 else _escaped(text, str.isascii))
    else:
        write_text(path, text + "\n")
