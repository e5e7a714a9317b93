"""The command `predict`, which answers a data set's questions, or a single one, with an export or a download."""

import argparse
import codecs
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from pipeline.cli.options import DATA_HELP, add_data_options, reading_from, whole_number
from pipeline.cli.terminal import say
from pipeline.formatting import counted
from pipeline.notices import warn
from pipeline.outputs import check_writable, write_text
from trainables.core.errors import InputError, printable, printable_errors
from trainables.core.files import DOCUMENT_SUFFIXES, check_context_length, read_text, unreadable, user_path
from trainables.datasets.examples import Context, Question, Split, describe_note
from trainables.datasets.sources import find_source
from trainables.inference.answerer import MOST_ANSWERS, Answerer, answer_with_scores, check_options
from trainables.inference.model_folders import MODELS, check_model, is_download, model_files
from trainables.models.pretrained import HUB_PREFIX

Row = dict[str, Any]
NO_ANSWER = {"answer": "", "start": 0, "end": 0, "confidence": None, "document": None, "sources": []}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `predict`."""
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
    """Checks the options and the files, and then answers the one question or all of the data."""
    _check_choice(options)
    check_options(options.threshold, options.passages)
    if not is_download(options.model):
        check_model(user_path(options.model))
    files, skipped = _text_files(options.documents) if options.documents else ({}, [])
    _check_outputs(options, list(files.values()))
    if skipped:
        warn(f"not read, so no answer can come from {', '.join(map(repr, skipped))}. Save them as .txt or .md.")
    documents = _read_documents(files, reading_from(options).encoding) if files else None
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
    [row] = _answer(options, [(options.question, options.context)], documents)
    _deliver(_as_json(row["answers"], indent=1) if _ranks(options) else _as_json(row), options.output)


def _answer_data(options: argparse.Namespace, documents: dict[str, str] | None) -> None:
    split = _read(options).cut(options.max_questions)
    pairs = [(question.text, split.contexts[question.context].text) for question in split.questions]
    rows = _answer(options, pairs, documents)
    by_id = {question.id: row for question, row in zip(split.questions, rows, strict=True)}
    _check_outputs(options, [])  # A file may have appeared meanwhile.
    _deliver(_as_json({key: row["answer"] for key, row in by_id.items()}, indent=1), options.output)
    if options.details:
        _deliver("\n".join(_as_json({"id": key, **row}) for key, row in by_id.items()), options.details)
    say(f"Found an answer to {sum(bool(row['answer']) for row in rows):,} of {counted(len(rows), 'question')}.")


def _answer(
    options: argparse.Namespace, pairs: Sequence[tuple[str, str]], documents: dict[str, str] | None
) -> list[Row]:
    """Returns a row with the best answer for each question and context. If answers are ranked, it lists them too."""
    answerer, progress = Answerer(options.model), options.data is not None
    if _ranks(options):
        ranked = answerer.ask_many(
            [(question, documents or context) for question, context in pairs],
            progress=progress,
            top_k=options.top_k or 1,
            threshold=options.threshold,
            passages=options.passages,
        )
        return [{**(asdict(each[0]) if each else NO_ANSWER), "answers": list(map(asdict, each))} for each in ranked]
    found, raw = answer_with_scores(answerer, pairs, progress, options.threshold, options.passages)
    rows = [asdict(each) for each in found]
    return [row | scores for row, scores in zip(rows, raw.to_rows(), strict=True)] if options.raw_scores else rows


def _read(options: argparse.Namespace) -> Split:
    """Reads the questions that `evaluate` takes, given the same DATA and --split."""
    reading = reading_from(options)
    if options.documents and options.data.lower().endswith(".txt"):
        _check_outputs(options, [user_path(options.data)])
        return _read_questions(user_path(options.data), reading.encoding)
    source = find_source(options.data, reading)
    _check_outputs(options, list(source.files.values()))
    if (split := source.read_one(options.split, with_answers=False)) is None:
        raise InputError(f"{printable(source.label)}: has no {options.split} split. Choose another with --split.")
    for note, count in split.notes.items():
        say(describe_note(note, count))
    return split


@printable_errors()
def _text_files(folder: Path) -> tuple[dict[str, Path], list[str]]:
    """Finds the documents in a folder and its subfolders, hidden ones aside.

    Returns the text files by their paths in the folder, and the names of the other files and of links to folders.
    """

    def refuse(error: OSError) -> NoReturn:
        raise unreadable(Path(error.filename), error)

    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Name a folder of .txt or .md files.")
    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
        found += [path for name in folders if (path := Path(parent, name)).is_symlink()]
    named = {path.relative_to(folder).as_posix(): path for path in sorted(found)}
    read = {
        name: path for name, path in named.items() if name.lower().endswith(DOCUMENT_SUFFIXES) and not path.is_dir()
    }
    if not read:
        raise InputError(f"{folder}: holds no .txt or .md file. Save the documents there as plain text.")
    return read, [name for name in named if name not in read]


@printable_errors()
def _read_documents(files: Mapping[str, Path], encoding: str | None) -> dict[str, str]:
    documents = {}
    for name, path in files.items():
        documents[name] = read_text(path, encoding)
        check_context_length(documents[name], str(path))
    if not any(map(str.strip, documents.values())):
        raise InputError("all of the documents are empty. Name a folder whose files hold text.")
    return documents


@printable_errors()
def _read_questions(path: Path, encoding: str | None) -> Split:
    """Reads a question from each line that is not blank. They have no context, and are numbered like a table's rows."""
    lines = [line for line in read_text(path, encoding).split("\n") if line.strip()]
    if not lines:
        raise InputError(f"{path}: holds no questions. Write one on each line.")
    return Split([Context("", "")], [Question(f"row-{number}", line, 0) for number, line in enumerate(lines)])


def _check_outputs(options: argparse.Namespace, data_files: list[Path]) -> None:
    """Refuses output files that are inputs of this command, or that exist and may not be replaced."""
    if options.output and options.output == options.details:
        raise InputError(f"{options.output} is named by both -o and --details. Give each its own file.")
    own = [] if options.model.startswith(HUB_PREFIX) else model_files(user_path(options.model))
    for path in filter(None, (options.output, options.details)):
        if path.is_file() and any(each.exists() and path.samefile(each) for each in (*data_files, *own)):
            raise InputError(f"{path} is an input of this command, so even --overwrite keeps it. Name another file.")
        check_writable(path, options.overwrite)


def _as_json(value: object, indent: int | None = None) -> str:
    """Writes JSON that is readable in any script, but escapes the characters that could steer a terminal."""
    return _escaped(json.dumps(value, ensure_ascii=False, indent=indent), str.isprintable)


def _escaped(text: str, is_kept: Callable[[str], bool]) -> str:
    return "".join(each if is_kept(each) or each == "\n" else json.dumps(each)[1:-1] for each in text)


def _deliver(text: str, path: Path | None) -> None:
    if path is None:
        is_utf8 = codecs.lookup(sys.stdout.encoding or "utf-8").name == "utf-8"  # Python's own escapes are no JSON.
        print(text if is_utf8 else _escaped(text, str.isascii))
    else:
        write_text(path, text + "\n")
