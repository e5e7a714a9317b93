"""Reads data files into a split of checked questions, and a predictions file into answers by id.

A data file passes through these modules in turn: `formats` parses it into entries, `layouts` finds the questions in
them, `answers` reads their answers, `conventions` settles what only the whole file shows, and `alignment` finds each
answer in its context.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path

from trainables.core.errors import InputError, printable_errors, quoted
from trainables.core.files import read_bytes, warn_of_code_page
from trainables.datasets.examples import UNPLACED, Context, Question, Skipped, Split, describe_note
from trainables.datasets.options import DEFAULT_READING, ReadOptions
from trainables.datasets.readers.alignment import best_occurrences, is_yes_or_no, likeliest_span, locate
from trainables.datasets.readers.annotations import UNANNOTATED
from trainables.datasets.readers.answers import answers_of, is_written_as_list, may_mean_brackets
from trainables.datasets.readers.conventions import (
    OffsetUnit,
    StatedAnswer,
    ambiguous_answer,
    detect_offset_unit,
    remove_marker,
    resolve_placeholders,
)
from trainables.datasets.readers.formats import json_values, read_entries, text_of
from trainables.datasets.readers.layouts import FoundRecord, LayoutReader
from trainables.datasets.readers.records import (
    BadRecord,
    Fault,
    FieldNames,
    GivenAnswer,
    RawQuestion,
    Record,
    as_flag,
    as_text,
    cell_fault,
    error_at,
    text_fault,
    text_in,
)

ANSWER_FIELDS = ("answers", "answer_start", "is_impossible")


@printable_errors()
def read_split(
    *paths: Path, with_answers: bool = True, reading: ReadOptions = DEFAULT_READING, sheets: Collection[str] = ()
) -> Split:
    """Reads one split from a file, or from several files that are its shards. `sheets` picks sheets of a workbook."""
    notes: Counter[str] = Counter()
    names = FieldNames(reading.columns)
    layouts = LayoutReader(names, notes, with_answers)
    listed = (entry for path in paths for entry in read_entries(path, names, reading.encoding, notes, sheets))
    asked = _gather_questions(
        (found for at, entry in listed for found in layouts.questions_in(entry, at)), with_answers, notes
    )
    if not asked:
        raise InputError(f"{paths[0]}: holds no questions. Check that this is the right file.")
    for field, name in names.unseen.items():
        if with_answers or field not in ANSWER_FIELDS:
            raise InputError(f"{paths[0]}: has no field {quoted(name)}, which --column names. Correct or drop that.")

    marker = remove_marker([each for each in asked if not each.fault], notes)
    resolve_placeholders(asked, notes)
    skipped = _skipped_rows(asked, notes)
    asked = [each for each in asked if not each.fault]
    stated = (
        StatedAnswer(each.context.text, answer, offset)
        for each in asked
        for answer, offset in each.to_locate
        if offset is not None
    )
    return replace(_build_split(asked, detect_offset_unit(stated), notes), marker=marker, skipped=skipped)


def _skipped_rows(asked: list[RawQuestion], notes: Counter[str]) -> list[Skipped]:
    """Lists and counts the skipped questions, and refuses the file if all of them are skipped."""
    faults = [(each, each.fault) for each in asked if each.fault]
    notes.update(fault.note for _, fault in faults)
    if len(faults) == len(asked):
        first, fault = faults[0]
        said = describe_note(fault.note, notes[fault.note]).partition(": ")[2]
        raise InputError(f"{first.place}: {fault.cause}, and no other question is left. {said[0].upper()}{said[1:]}.")
    return [Skipped(each.place, each.id, fault.cause) for each, fault in faults]


def _build_split(asked: list[RawQuestion], unit: OffsetUnit | None, notes: Counter[str]) -> Split:
    """Locates each question's answer in its context, and collects the questions into a split."""
    contexts: dict[Context, int] = {}
    questions = []
    documents: dict[Context, set[str]] = {}
    repaired = set()
    for each in asked:
        index = contexts.setdefault(each.context, len(contexts))
        if each.document:
            documents.setdefault(each.context, set()).add(each.document)
        span, as_stated = _span_of(each, unit, notes)
        questions.append(question := Question(each.id, each.text, index, tuple(each.accepted), *span))
        if not question.trainable and all(map(is_yes_or_no, each.accepted)):
            notes["yes_or_no"] += 1
        if not as_stated:
            repaired.add(each.id)
    return Split(list(contexts), questions, frozenset(repaired), dict(+notes), documents)


def _span_of(asked: RawQuestion, unit: OffsetUnit | None, notes: Counter[str]) -> tuple[tuple[int, int], bool]:
    """Returns the span of the first answer that stands in the context, and whether the span is as the file states."""
    context = asked.context.text
    for answer, stated in asked.to_locate:
        if stated is None:
            if spans := best_occurrences(answer, context):
                best = likeliest_span(spans, context, asked.text)
                notes["one_of_several"] += len(spans) > 1
                return best, context[slice(*best)] == answer.strip()
            continue
        offset = unit.position(context, stated) if unit else stated
        if span := locate(answer, context, offset):
            if unit and offset != stated:
                notes[unit.note] += 1
            return span, offset == stated and context.startswith(answer, offset)
    return (UNPLACED, UNPLACED), True


def why_left_out(question: Question, context: str) -> str:
    """Explains why a question's answer could not be located, in words that follow "the answer"."""
    if all(map(is_yes_or_no, question.answers)):
        return "answers a yes or no question, which no span does"
    if any(best_occurrences(answer, context) for answer in question.answers):
        return "is in the context, but not near its offset"
    if any(answer.strip().lower() in context.lower() for answer in question.answers):
        return "is in the context only as a part of another word or number"
    return "is not in the context"


@printable_errors()
def read_predictions(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Reads a predictions file in SQuAD's format: one JSON object of answers by question id."""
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


def _gather_questions(entries: Iterable[FoundRecord], with_answers: bool, notes: Counter[str]) -> list[RawQuestion]:
    """Reads a question from each record, merges the annotations of the same question, and gives each a unique id.

    Skipped questions stay in the list, so that the ids are the same whether or not answers are read.
    """
    groups: dict[Hashable, list[RawQuestion]] = {}
    brackets: list[RawQuestion] = []
    unreached: list[RawQuestion] = []
    has_lists = False
    for number, found in enumerate(entries):
        each = _read_question(found, with_answers)
        key = (each.id, each.text, each.context.text) if each.id or found.is_annotation else number
        groups.setdefault(key, []).append(each)
        if not with_answers or each.fault:
            continue
        if isinstance(cell := found.record.get("answers"), str):
            if not each.accepted and may_mean_brackets(found.record, each.context.text):
                brackets.append(each)
            else:
                has_lists = has_lists or is_written_as_list(cell, each.context.text)
        if found.may_be_unread:
            unreached.append(each)
        else:
            unreached.clear()
    for each in () if has_lists else brackets:
        each.fault = ambiguous_answer("[]")
    for each in unreached:  # Annotators work from the top, so they have not seen what follows the last span.
        each.fault = UNANNOTATED
    asked = [_merge_annotations(group, notes) if len(group) > 1 else group[0] for group in groups.values()]
    _assign_ids(asked, notes)
    return asked


def _read_question(found: FoundRecord, with_answers: bool) -> RawQuestion:
    record, context = found.record, found.context.text
    given_id, text, is_answerable = "", "", False
    accepted: list[str] = []
    to_locate: list[GivenAnswer] = []
    try:
        given_id = as_text(record.get("id"), "id").strip()
        question = text_in(record, "question") if context else ""
        if not (fault := text_fault(context, "context") or text_fault(question, "question")):
            # Stray spaces are more common in one class of questions, and would give the label away.
            text = " ".join(question.split())
            if with_answers and not (fault := found.fault or _fault_of_answers(record, context)):
                accepted, to_locate = answers_of(record, context)
                is_answerable = as_flag(record.get("is_impossible")) is False
    except BadRecord as error:
        raise error_at(f"{found.place} (id {quoted(given_id)})" if given_id else found.place, error) from None
    return RawQuestion(
        found.place, found.context, found.document, given_id, text, accepted, to_locate, is_answerable, fault
    )


def _fault_of_answers(record: Record, context: str) -> Fault | None:
    flag, answers = record.get("is_impossible"), record.get("answers", record.get("text"))
    if isinstance(flag, str) and (fault := cell_fault(flag, "is_impossible")):
        return fault
    return cell_fault(answers, "answers", context) if isinstance(answers, str) and not as_flag(flag) else None


def _merge_annotations(group: list[RawQuestion], notes: Counter[str]) -> RawQuestion:
    """Merges the annotations of one question. It gets every answer given, or none if most annotators found none."""
    first, *others = usable = [each for each in group if not each.fault] or group[:1]
    answered = [each for each in usable if each.accepted]
    notes["joined_rows"] += len(others)
    notes["disputed_answers"] += 0 < len(answered) < len(usable)
    if 2 * len(answered) < len(usable):
        answered = []
    first.accepted = list(dict.fromkeys(answer for each in answered for answer in each.accepted))
    first.to_locate = [pair for each in answered for pair in each.to_locate]
    return first


def _assign_ids(asked: list[RawQuestion], notes: Counter[str]) -> None:
    """Gives each question a unique id.

    Merged files repeat their ids, and Haystack gives one id to a question that is asked of every document.
    """
    taken = {each.id for each in asked}
    seen: set[str] = set()
    numbers: dict[str, count[int]] = {}
    for number, each in enumerate(asked):
        given = name = each.id or f"row-{number}"
        if given in (seen if each.id else taken):
            notes["repeated_ids"] += 1
            name = f"{given}/{each.document}" if each.document else given
            while name in taken:
                name = f"{given}/{next(numbers.setdefault(given, count(2)))}"
        each.id = name
        taken.add(name)
        seen.add(name)
