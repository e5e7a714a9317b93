"""Answer a data set's questions, or a single one, with an export or a download."""

import argparse
import codecs
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.cli.data_options import add_data_options, reading_from
from pipeline.cli.options import DATA_HELP, whole_number
from pipeline.cli.terminal import say
from pipeline.formatting import counted
from pipeline.notices import warn
from pipeline.outputs import check_writable, write_text
from trainables.core.errors import InputError, printable
from trainables.core.files import user_path
from trainables.datasets.examples import NOTES
from trainables.inference.answerer import Answer, Answerer, answer_with_scores
from trainables.inference.asking import MOST_ANSWERS, Documents, check_options
from trainables.inference.locating import HUB_PREFIX, is_download
from trainables.inference.manifest import MODELS, check_model, model_files
from trainables.inference.text_folder import read_documents, read_questions, text_files

if TYPE_CHECKING:
    from trainables.datasets.examples import Split

Row = dict[str, Any]
NO_ANSWER = {"answer": "", "start": 0, "end": 0, "confidence": None, "document": None, "sources": []}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODELS)
    parser.add_argument("data", metavar="DATA", nargs="?", help=f"{DATA_HELP}; a file needs no answers")
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=user_path, help='for {"id": "answer"} (default: standard output)'
    )
    parser.add_argument("--details", metavar="FILE", type=user_path, help="for JSON Lines with offsets and confidence")
    parser.add_argument("--raw-scores", action="store_true", help="add the ten best spans' scores to --details")
    parser.add_argument("--overwrite", action="store_true", help="replace these files if they exist")
    parser.add_argument("--split", choices=("train", "dev", "test"), help="default: all of a single file, or else dev")
    parser.add_argument(
        "--max-questions", metavar="N", type=whole_number(1), help="only those that a search's max_questions keeps"
    )
    parser.add_argument("--question", help="one question, in place of DATA")
    parser.add_argument("--context", help="the text to find its answer in")
    parser.add_argument(
        "--documents",
        metavar="DIR",
        type=user_path,
        help="a folder of .txt and .md files, in place of the contexts; DATA may then be a .txt file of questions",
    )
    parser.add_argument("--top-k", metavar="K", type=whole_number(1, MOST_ANSWERS), help="up to K distinct answers")
    parser.add_argument(
        "--threshold", metavar="CONFIDENCE", type=float, help="answer at this or more, in place of the model's own rule"
    )
    parser.add_argument(
        "--passages",
        metavar="N|all",
        type=lambda text: text if text == "all" else whole_number(1)(text),
        help="read only the N best passages, or all of the text (default: 8 of documents and of very long contexts)",
    )
    add_data_options(parser)


def run(options: argparse.Namespace) -> None:
    _check_choice(options)
    check_options(options.threshold, options.passages)
    if not is_download(options.model):
        check_model(user_path(options.model))
    files, skipped = text_files(options.documents) if options.documents else ({}, [])
    _check_outputs(options, list(files.values()))
    if skipped:
        warn(f"not read, so no answer can come from {', '.join(map(repr, skipped))}. Save them as .txt or .md.")
    documents = read_documents(files, reading_from(options).encoding) if files else None
    if options.data is None:
        _answer_one(options, documents)
    else:
        _answer_data(options, documents)


def _check_choice(options: argparse.Namespace) -> None:
    if options.raw_scores and (not options.details or _ranks(options)):
        raise InputError("--raw-scores needs --details, and goes with neither --top-k nor --documents.")
    if options.documents and options.context is not None:
        raise InputError("give either --context or --documents, and not both.")
    if options.data is not None:
        if options.question is not None or options.context is not None:
            raise InputError("give either DATA, or --question with --context, and not both.")
        return
    if not (options.question or "").strip() or not (options.documents or (options.context or "").strip()):
        raise InputError(
            "nothing to answer. Name DATA, or give both --question and --context some text, "
            "or --question with --documents."
        )
    for name in ("details", "split", "max_questions"):
        if getattr(options, name):
            raise InputError(f"--{name.replace('_', '-')} is for DATA. Leave it out with --question.")


def _ranks(options: argparse.Namespace) -> bool:
    return bool(options.top_k or options.documents)


def _answer_one(options: argparse.Namespace, documents: dict[str, str] | None) -> None:
    if _ranks(options):
        [answers] = _ranked(options, [(options.question, documents or options.context)])
        _deliver(_as_json([asdict(each) for each in answers], indent=1), options.output)
    else:
        _deliver(_as_json(_best(options, [(options.question, options.context)])[0]), options.output)


def _answer_data(options: argparse.Namespace, documents: dict[str, str] | None) -> None:
    split = _read(options).cut(options.max_questions)
    pairs = [(question.text, split.contexts[question.context].text) for question in split.questions]
    if _ranks(options):
        ranked = _ranked(options, [(question, documents or context) for question, context in pairs])
        rows = [{**(asdict(each[0]) if each else NO_ANSWER), "answers": list(map(asdict, each))} for each in ranked]
    else:
        rows = _best(options, pairs)
    by_id = {question.id: row for question, row in zip(split.questions, rows, strict=True)}
    _check_outputs(options, [])  # a file may have appeared meanwhile
    _deliver(_as_json({key: row["answer"] for key, row in by_id.items()}, indent=1), options.output)
    if options.details:
        _deliver("\n".join(_as_json({"id": key, **row}) for key, row in by_id.items()), options.details)
    say(f"Found an answer to {sum(bool(row['answer']) for row in rows):,} of {counted(len(rows), 'question')}.")


def _best(options: argparse.Namespace, pairs: Sequence[tuple[str, str]]) -> list[Row]:
    answerer, progress = Answerer(options.model), options.data is not None
    found, raw = answer_with_scores(answerer, pairs, progress, options.threshold, options.passages)
    rows = [asdict(each) for each in found]
    return [row | scores for row, scores in zip(rows, raw.to_rows(), strict=True)] if options.raw_scores else rows


def _ranked(options: argparse.Namespace, pairs: Sequence[tuple[str, Documents]]) -> list[list[Answer]]:
    return Answerer(options.model).ask_many(
        pairs,
        progress=options.data is not None,
        top_k=options.top_k or 1,
        threshold=options.threshold,
        passages=options.passages,
    )


def _read(options: argparse.Namespace) -> "Split":
    """The questions that `evaluate` takes, given the same DATA and --split."""
    from trainables.datasets.sources import find_source

    reading = reading_from(options)
    if options.documents and options.data.lower().endswith(".txt"):
        _check_outputs(options, [user_path(options.data)])
        return read_questions(user_path(options.data), reading.encoding)
    source = find_source(options.data, reading)
    _check_outputs(options, list(source.files.values()))
    if (split := source.read_one(options.split, with_answers=False)) is None:
        raise InputError(f"{printable(source.label)}: has no {options.split} split. Choose another with --split.")
    for note, count in split.notes.items():
        say(NOTES[note].format(count))
    return split


def _check_outputs(options: argparse.Namespace, data_files: list[Path]) -> None:
    if options.output and options.output == options.details:
        raise InputError(f"{options.output} is named by both -o and --details. Give each its own file.")
    own = [] if options.model.startswith(HUB_PREFIX) else model_files(user_path(options.model))
    for path in filter(None, (options.output, options.details)):
        if path.is_file() and any(each.exists() and path.samefile(each) for each in (*data_files, *own)):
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
