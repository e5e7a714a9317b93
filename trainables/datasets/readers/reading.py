"""From files to a split of checked questions, and to predictions."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from trainables.core.errors import InputError, printable_errors, quoted
from trainables.core.files import read_bytes
from trainables.core.text import warn_of_code_page
from trainables.datasets.examples import UNPLACED, Context, Question, Split
from trainables.datasets.options import DEFAULT_READING, ReadOptions
from trainables.datasets.readers.alignment import is_placeholder, locate, whole_occurrences
from trainables.datasets.readers.answers import Answer, answers_of, may_mean_brackets
from trainables.datasets.readers.conventions import (
    Counting,
    Stated,
    find_counting,
    find_marker,
    shared_endings,
    without_marker,
)
from trainables.datasets.readers.fields import BadRecord, FieldNames, as_text, error_at, text_in
from trainables.datasets.readers.formats import entries, text_of
from trainables.datasets.readers.json_values import json_values
from trainables.datasets.readers.layouts import Found, Layouts

ANSWER_FIELDS = ("answers", "answer_start", "is_impossible")


class _Asked(NamedTuple):
    """A question as its file gives it."""

    place: str
    context: Context
    document: str
    id: str
    text: str
    accepted: list[str]
    sought: list[Answer]


@printable_errors()
def read_split(*paths: Path, with_answers: bool = True, reading: ReadOptions = DEFAULT_READING) -> Split:
    """Several files are the shards of one split."""
    notes: Counter[str] = Counter()
    names = FieldNames(reading.columns)
    layouts = Layouts(names, notes, with_answers)
    listed = (entry for path in paths for entry in entries(path, names, reading.encoding, notes))
    asked = _gathered((found for at, entry in listed for found in layouts.questions_in(entry, at)), with_answers, notes)
    if not asked:
        cause = "none of its tasks is annotated" if notes["unannotated_tasks"] else "holds no questions"
        raise InputError(f"{paths[0]}: {cause}. Check that this is the right file.")
    for field, name in names.unseen.items():
        if with_answers or field not in ANSWER_FIELDS:
            raise InputError(f"{paths[0]}: has no field {quoted(name)}, which --column names. Correct or drop that.")

    texts = list(dict.fromkeys(each.context.text for each in asked))
    endings = shared_endings(texts, (answer for each in asked for answer in each.accepted))
    if marker := find_marker(texts, endings):
        asked = list(_without_marker(asked, marker, notes))
    elif endings:  # it may be a marker in another language, or the "yes no" that is added to be an answer
        notes["answers_at_the_end"] = sum(any(each.strip() in endings for each in one.accepted) for one in asked)
    stated = (Stated(each.context.text, *pair) for each in asked for pair in _with_offsets(each.sought))
    return replace(_placed(asked, find_counting(stated), notes), marker=marker)


def _gathered(entries: Iterable[Found], with_answers: bool, notes: Counter[str]) -> list[_Asked]:
    """The questions, with the answers of several annotators to one joined."""
    asked: list[_Asked] = []
    annotated: dict[tuple[str, str, Context], _Asked] = {}
    for found in entries:
        each = _asked(found, with_answers)
        if with_answers and not each.accepted and may_mean_brackets(found.record, each.context.text):
            notes["empty_lists"] += 1
        key = (each.id, each.text, each.context)
        first = annotated.setdefault(key, each) if found.is_annotation and each.id else each
        if first is each:
            asked.append(each)
            continue
        notes["disputed_answers"] += bool(first.accepted) != bool(each.accepted)
        first.accepted.extend(answer for answer in each.accepted if answer not in first.accepted)
        first.sought.extend(each.sought)
    return asked


def _asked(found: Found, with_answers: bool) -> _Asked:
    given_id = ""
    try:
        given_id = as_text(found.record.get("id"), "id").strip()
        # Stray spaces are more common in one class of questions, and would give the label away.
        text = " ".join(text_in(found.record, "question").split())
        accepted, sought = answers_of(found.record, found.context.text) if with_answers else ([], [])
    except BadRecord as error:
        raise error_at(f"{found.place} (id {quoted(given_id)})" if given_id else found.place, error) from None
    return _Asked(found.place, found.context, found.document, given_id, text, accepted, sought)


def _with_offsets(answers: list[Answer]) -> Iterator[tuple[str, int]]:
    return ((answer, offset) for answer, offset in answers if offset is not None)


def _without_marker(asked: list[_Asked], marker: str, notes: Counter[str]) -> Iterator[_Asked]:
    """As QuAC scores it: a question has no answer if at least half of its annotators gave the marker."""
    cut = {}
    for context in dict.fromkeys(each.context for each in asked):
        text = without_marker(context.text, marker)
        cut[context] = Context(text if context.article == context.text else context.article, text)
    for each in asked:
        accepted = [answer for answer in each.accepted if answer.strip() != marker]
        sought = [pair for pair in each.sought if pair[0].strip() != marker]
        if each.accepted and 2 * len(accepted) <= len(each.accepted):
            accepted, sought = [], []
            notes["marked_unanswerable"] += 1
        yield each._replace(context=cut[each.context], accepted=accepted, sought=sought)


def _placed(asked: list[_Asked], counting: Counting | None, notes: Counter[str]) -> Split:
    contexts: dict[Context, int] = {}
    questions: dict[str, Question] = {}
    documents: dict[Context, set[str]] = {}
    repaired = set()
    for each in asked:
        index = contexts.setdefault(each.context, len(contexts))
        name = each.id or f"row-{len(questions)}"
        if each.document:
            documents.setdefault(each.context, set()).add(each.document)
            if name in questions and questions[name].context != index:
                # Haystack gives a question that is asked of every document one id.
                name = f"{name}/{each.document}"
                notes["renamed_ids"] += 1
        if name in questions:
            raise InputError(f"{each.place}: the id {quoted(name)} is used twice. Give each question its own.")
        span, as_stated = _span_of(each, counting, notes)
        questions[name] = Question(name, each.text, index, tuple(each.accepted), *span)
        if not questions[name].trainable and all(map(is_placeholder, each.accepted)):
            notes["placeholder_answers"] += 1
        if not as_stated:
            repaired.add(name)
    return Split(list(contexts), list(questions.values()), frozenset(repaired), dict(+notes), documents)


def _span_of(asked: _Asked, counting: Counting | None, notes: Counter[str]) -> tuple[tuple[int, int], bool]:
    """The characters of the first answer that stands in the context, and whether they are as the file states."""
    context = asked.context.text
    for answer, stated in asked.sought:
        offset = counting.position(context, stated) if counting and stated is not None else stated
        if span := locate(answer, context, offset):
            if counting and offset != stated:
                notes[counting.note] += 1
                return span, False
            if offset is not None:
                return span, context.startswith(answer, offset)
            found = context[slice(*span)]
            notes["first_of_several"] += context.count(found) > 1 and whole_occurrences(found, context) > 1
            return span, found == answer.strip()
    return (UNPLACED, UNPLACED), True


@printable_errors()
def read_predictions(path: Path, encoding: str | None = None) -> dict[str, str]:
    text, code_page = text_of(read_bytes(path), path, encoding)
    warn_of_code_page(code_page, path)
    (_, predictions), *more = json_values(text, path)
    form = 'Predictions are one JSON object of {"id": "answer"}, with "" for no answer.'
    if more or not isinstance(predictions, dict):
        raise InputError(f"{path}: not a single JSON object. {form}")
    for question_id, answer in predictions.items():
        if not isinstance(answer, str):
            raise InputError(f"{path}: the value of {quoted(question_id)} is {quoted(answer)}, and not text. {form}")
    return predictions
