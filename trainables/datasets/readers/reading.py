"""From files to a split of checked questions, and to predictions."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from trainables.core.errors import InputError, printable_errors, quoted
from trainables.core.files import read_bytes
from trainables.core.text import warn_of_code_page
from trainables.datasets.examples import UNPLACED, Context, Question, Skipped, Split, describe_note
from trainables.datasets.options import DEFAULT_READING, ReadOptions
from trainables.datasets.readers.alignment import best_occurrences, is_yes_or_no, likeliest, locate
from trainables.datasets.readers.asked import Answer, Asked
from trainables.datasets.readers.conventions import (
    Counting,
    Stated,
    find_counting,
    find_marker,
    shared_endings,
    without_marker,
)
from trainables.datasets.readers.fields import FieldNames
from trainables.datasets.readers.formats import entries, text_of
from trainables.datasets.readers.gathering import gather
from trainables.datasets.readers.json_values import json_values
from trainables.datasets.readers.layouts import Layouts
from trainables.datasets.readers.placeholders import settle_placeholders

ANSWER_FIELDS = ("answers", "answer_start", "is_impossible")


@printable_errors()
def read_split(
    *paths: Path, with_answers: bool = True, reading: ReadOptions = DEFAULT_READING, sheets: Collection[str] = ()
) -> Split:
    """Several files are the shards of one split. Of a workbook, `sheets` names those to read."""
    notes: Counter[str] = Counter()
    names = FieldNames(reading.columns)
    layouts = Layouts(names, notes, with_answers)
    listed = (entry for path in paths for entry in entries(path, names, reading.encoding, notes, sheets))
    asked = gather((found for at, entry in listed for found in layouts.questions_in(entry, at)), with_answers, notes)
    if not asked:
        raise InputError(f"{paths[0]}: holds no questions. Check that this is the right file.")
    for field, name in names.unseen.items():
        if with_answers or field not in ANSWER_FIELDS:
            raise InputError(f"{paths[0]}: has no field {quoted(name)}, which --column names. Correct or drop that.")

    marker = _cut_marker([each for each in asked if not each.fault], notes)
    settle_placeholders(asked, notes)
    skipped = _skipped(asked, notes)
    asked = [each for each in asked if not each.fault]
    stated = (Stated(each.context.text, *pair) for each in asked for pair in _with_offsets(each.sought))
    return replace(_placed(asked, find_counting(stated), notes), marker=marker, skipped=skipped)


def _skipped(asked: list[Asked], notes: Counter[str]) -> list[Skipped]:
    """Raises if that is all of them."""
    faults = [(each, each.fault) for each in asked if each.fault]
    notes.update(fault.note for _, fault in faults)
    if len(faults) == len(asked):
        first, fault = faults[0]
        said = describe_note(fault.note, notes[fault.note]).partition(": ")[2]
        raise InputError(f"{first.place}: {fault.cause}, and no other question is left. {said[0].upper()}{said[1:]}.")
    return [Skipped(each.place, each.id, fault.cause) for each, fault in faults]


def _with_offsets(answers: list[Answer]) -> Iterator[tuple[str, int]]:
    return ((answer, offset) for answer, offset in answers if offset is not None)


def _cut_marker(asked: list[Asked], notes: Counter[str]) -> str | None:
    """As QuAC scores it: a question has no answer if at least half of its annotators gave the marker."""
    texts = list(dict.fromkeys(each.context.text for each in asked))
    endings = shared_endings(texts, (answer for each in asked for answer in each.accepted))
    if not (marker := find_marker(texts, endings)):
        if endings:  # it may be a marker in another language, or the "yes no" that is added to be an answer
            notes["answers_at_the_end"] = sum(any(each.strip() in endings for each in one.accepted) for one in asked)
        return None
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
        each.context, each.accepted, each.sought = cut[each.context], accepted, sought
    return marker


def _placed(asked: list[Asked], counting: Counting | None, notes: Counter[str]) -> Split:
    contexts: dict[Context, int] = {}
    questions = []
    documents: dict[Context, set[str]] = {}
    repaired = set()
    for each in asked:
        index = contexts.setdefault(each.context, len(contexts))
        if each.document:
            documents.setdefault(each.context, set()).add(each.document)
        span, as_stated = _span_of(each, counting, notes)
        questions.append(question := Question(each.id, each.text, index, tuple(each.accepted), *span))
        if not question.trainable and all(map(is_yes_or_no, each.accepted)):
            notes["yes_or_no"] += 1
        if not as_stated:
            repaired.add(each.id)
    return Split(list(contexts), questions, frozenset(repaired), dict(+notes), documents)


def _span_of(asked: Asked, counting: Counting | None, notes: Counter[str]) -> tuple[tuple[int, int], bool]:
    """The characters of the first answer that stands in the context, and whether they are as the file states."""
    context = asked.context.text
    for answer, stated in asked.sought:
        if stated is None:
            spans = best_occurrences(answer, context)
            if span := likeliest(spans, context, asked.text):
                notes["one_of_several"] += len(spans) > 1
                return span, context[slice(*span)] == answer.strip()
            continue
        offset = counting.position(context, stated) if counting else stated
        if span := locate(answer, context, offset):
            if counting and offset != stated:
                notes[counting.note] += 1
            return span, offset == stated and context.startswith(answer, offset)
    return (UNPLACED, UNPLACED), True


def why_left_out(question: Question, context: str) -> str:
    """The cause, for a question whose answer could not be placed."""
    if all(map(is_yes_or_no, question.answers)):
        return "answers a yes or no question, which no span does"
    if any(best_occurrences(answer, context) for answer in question.answers):
        return "is in the context, but not near its offset"
    if any(answer.strip().lower() in context.lower() for answer in question.answers):
        return "is in the context only as a part of another word or number"
    return "is not in the context"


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
