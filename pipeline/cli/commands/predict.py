"""The command `predict`, which answers a data set's questions, or a single one, with an export or a download."""

import argparse
import codecs
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.cli.options import (
    ANY_DATA,
    add_data_options,
    add_ignored_home,
    add_split_option,
    reading_from,
    whole_number,
)
from pipeline.cli.terminal import say
from pipeline.formatting import counted
from pipeline.outputs import check_writable, write_text
from trainables.core.errors import InputError, printable, printable_errors
from trainables.core.files import folded, read_text, user_path
from trainables.datasets.examples import Context, Question, Split, describe_note
from trainables.datasets.sources import find_source
from trainables.documents.listing import list_documents
from trainables.documents.reading import FORMATS, KNOWN
from trainables.inference.answerer import (
    MOST_ANSWERS,
    Answerer,
    Located,
    Prediction,
    answer_with_scores,
    check_options,
    collection_of,
    locate_answers,
)
from trainables.inference.label_studio import Task, import_file
from trainables.inference.model_folders import MODELS, check_model, is_download, model_files
from trainables.inference.quick_start import quickest_to_load
from trainables.models.pretrained import HUB_PREFIX

if TYPE_CHECKING:
    from trainables.inference.folder_index import FolderIndex

Row = dict[str, Any]
NO_ANSWER = {
    "answer": "",
    "start": 0,
    "end": 0,
    "confidence": None,
    "document": None,
    "sources": [],
    "page": None,
    "sentence": "",
}
OUTPUTS = {"output": "-o", "details": "--details", "label_studio": "--label-studio"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `predict`."""
    parser.add_argument("model", metavar="MODEL", help=MODELS)
    parser.add_argument("data", metavar="DATA", nargs="?", help=f"{ANY_DATA}; answers are not needed")
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=user_path, help="where to write the result (default: standard output)"
    )
    parser.add_argument(
        "--details",
        metavar="FILE",
        type=user_path,
        help="also write JSON Lines with each id, answer, offsets and confidence",
    )
    parser.add_argument(
        "--raw-scores",
        action="store_true",
        help="add to --details the ten best `spans`, as start, end and score, and the score of `no_answer`",
    )
    parser.add_argument(
        "--label-studio",
        metavar="FILE",
        type=user_path,
        help="also write tasks for Label Studio, the least certain first",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace these files, unless they are the command's inputs"
    )
    add_split_option(parser)
    parser.add_argument(
        "--max-questions",
        metavar="N",
        type=whole_number(1),
        help="answer only the N that a search's `max_questions` keeps",
    )
    parser.add_argument("--question", help="one question, in place of DATA")
    parser.add_argument("--context", help="the text to find its answer in")
    parser.add_argument(
        "--documents",
        metavar="DIR",
        type=user_path,
        help=f"a folder of {KNOWN} files, in place of the contexts; DATA may then be a .txt file with one question "
        "a line",
    )
    parser.add_argument(
        "--top-k",
        metavar="K",
        type=whole_number(1, MOST_ANSWERS),
        help=f"give up to K distinct answers, at most {MOST_ANSWERS} (default: 1)",
    )
    parser.add_argument(
        "--threshold",
        metavar="CONFIDENCE",
        type=float,
        help="the least confidence at which to answer; 0 always answers (default: the model's own rule)",
    )
    parser.add_argument(
        "--passages",
        metavar="N",
        type=lambda text: text if text == "all" else whole_number(1)(text),
        help="read only the N best passages, or `all` of the text "
        "(default: 8 of documents, and of a context over 100,000 characters)",
    )
    add_data_options(parser)
    add_ignored_home(parser)


def run(options: argparse.Namespace) -> None:
    """Checks the options and the files, and then answers the one question or all of the data."""
    _check_choice(options)
    check_options(options.threshold, options.passages)
    if not is_download(options.model):
        check_model(user_path(options.model))
    writes_files = any(getattr(options, name) for name in OUTPUTS)
    _check_outputs(options, _document_files(options.documents) if options.documents and writes_files else [])
    if options.data is None:
        _answer_one(options)
    else:
        _answer_data(options)


def _check_choice(options: argparse.Namespace) -> None:
    if options.raw_scores and (not options.details or _ranks(options)):
        raise InputError("--raw-scores needs --details, and goes with neither --top-k nor --documents.")
    if options.label_studio and options.top_k:
        raise InputError("--label-studio marks one answer in each task. Leave out --top-k.")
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
    for name in ("details", "label_studio", "split", "max_questions"):
        if getattr(options, name):
            raise InputError(f"--{name.replace('_', '-')} is for DATA. Leave it out with --question.")


def _ranks(options: argparse.Namespace) -> bool:
    return bool(options.top_k or options.documents)


def _answer_one(options: argparse.Namespace) -> None:
    index = _index(options)
    # One question takes less time than loading does, unless it is to read many passages.
    answerer = Answerer(options.model if options.passages else quickest_to_load(options.model))
    pairs = [(options.question, options.context)]
    if _ranks(options):
        [found] = _ranked(options, answerer, pairs, index)
        _deliver(_as_json(_ranked_row(found)["answers"], indent=1), options.output)
    else:
        _deliver(_as_json(_single_rows(options, answerer, pairs)[0]), options.output)


def _answer_data(options: argparse.Namespace) -> None:
    split, index = _read(options).cut(options.max_questions), _index(options)
    answerer = Answerer(options.model)
    pairs = [(question.text, split.contexts[question.context].text) for question in split.questions]
    if _ranks(options):
        ranked = _ranked(options, answerer, pairs, index)
        rows = list(map(_ranked_row, ranked))
        tasks = _tasks_on_passages(options, answerer, split, index, ranked) if options.label_studio and index else []
    else:
        rows = _single_rows(options, answerer, pairs)
        tasks = _tasks_on_contexts(split, rows) if options.label_studio else []
    by_id = {question.id: row for question, row in zip(split.questions, rows, strict=True)}
    _check_outputs(options, [])  # A file may have appeared meanwhile.
    _deliver(_as_json({key: row["answer"] for key, row in by_id.items()}, indent=1), options.output)
    if options.details:
        _deliver("\n".join(_as_json({"id": key, **row}) for key, row in by_id.items()), options.details)
    if options.label_studio:
        _deliver(_as_json(import_file(tasks), indent=1), options.label_studio)
    say(f"Found an answer to {sum(bool(row['answer']) for row in rows):,} of {counted(len(rows), 'question')}.")


def _single_rows(options: argparse.Namespace, answerer: Answerer, pairs: Sequence[tuple[str, str]]) -> list[Row]:
    """Returns a row with the best answer for each question and context."""
    found, raw = answer_with_scores(answerer, pairs, options.data is not None, options.threshold, options.passages)
    rows = [asdict(each) for each in found]
    return [row | scores for row, scores in zip(rows, raw.to_rows(), strict=True)] if options.raw_scores else rows


def _ranked(
    options: argparse.Namespace, answerer: Answerer, pairs: Sequence[tuple[str, str]], index: "FolderIndex | None"
) -> list[list[Located]]:
    """Returns the ranked answers to each question, from the folder if there is one and else from its context."""
    asked = [(question, index or collection_of(answerer, {0: context})) for question, context in pairs]
    progress = options.data is not None
    return list(locate_answers(answerer, asked, progress, options.top_k or 1, options.threshold, options.passages))


def _ranked_row(found: list[Located]) -> Row:
    """Returns a row with the best answer, which lists all of them too."""
    answers = [asdict(each.answer) for each in found]
    return {**(answers[0] if answers else NO_ANSWER), "answers": answers}


def _tasks_on_contexts(split: Split, rows: list[Row]) -> list[Task]:
    found = (Prediction(row["answer"], row["start"], row["end"], row["confidence"]) for row in rows)
    return [Task(each, split.contexts[each.context], own) for each, own in zip(split.questions, found, strict=True)]


def _tasks_on_passages(
    options: argparse.Namespace, answerer: Answerer, split: Split, index: "FolderIndex", ranked: list[list[Located]]
) -> list[Task]:
    """Makes a task of each question on the passage of its answer, or of the best guess where the model gave none."""
    unanswered = [at for at, found in enumerate(ranked) if not found]
    asked = [(split.questions[at].text, index) for at in unanswered]
    guesses = dict(zip(unanswered, locate_answers(answerer, asked, True, 1, 0, options.passages), strict=True))
    return [
        Task.on_passage(question, best, is_answered=bool(ranked[at]))
        for at, question in enumerate(split.questions)
        for best in ranked[at] or guesses[at]
    ]


def _index(options: argparse.Namespace) -> "FolderIndex | None":
    """Opens the index of `--documents`, and reads the files that it does not have yet."""
    if not options.documents:
        return None
    from trainables.inference.folder_index import FolderIndex

    index = FolderIndex(options.documents, reading_from(options).encoding)
    index.refresh(progress=True)
    return index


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


def _document_files(folder: Path) -> list[Path]:
    listing = list_documents(folder)
    return [listing.root / name for name in listing.files if name.lower().endswith(tuple(FORMATS))]


@printable_errors()
def _read_questions(path: Path, encoding: str | None) -> Split:
    """Reads a question from each line that is not blank. They have no context, and are numbered like a table's rows."""
    lines = [line for line in read_text(path, encoding).split("\n") if line.strip()]
    if not lines:
        raise InputError(f"{path}: holds no questions. Write one on each line.")
    return Split([Context("", "")], [Question(f"row-{number}", line, 0) for number, line in enumerate(lines)])


def _check_outputs(options: argparse.Namespace, data_files: list[Path]) -> None:
    """Refuses output files that are inputs of this command, or that exist and may not be replaced."""
    named = {flag: path for name, flag in OUTPUTS.items() if (path := getattr(options, name))}
    for one, other in combinations(named, 2):
        if folded(named[one]) == folded(named[other]):
            raise InputError(f"{named[one]} is named by both {one} and {other}. Give each its own file.")
    own = [] if options.model.startswith(HUB_PREFIX) else model_files(user_path(options.model))
    for path in named.values():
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
