"""From the records of a file to its questions: one for all annotations of the same, and each with an id of its own."""

from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import count

from trainables.core.errors import quoted
from trainables.datasets.readers.annotations import UNANNOTATED
from trainables.datasets.readers.answers import answers_of, is_written_as_list, may_mean_brackets
from trainables.datasets.readers.asked import Answer, Asked
from trainables.datasets.readers.faults import Fault, cell_fault, text_fault
from trainables.datasets.readers.fields import BadRecord, Record, as_flag, as_text, error_at, text_in
from trainables.datasets.readers.layouts import Found
from trainables.datasets.readers.placeholders import in_doubt


def gather(entries: Iterable[Found], with_answers: bool, notes: Counter[str]) -> list[Asked]:
    """Those that are skipped are among them, so that ids are the same whether or not answers are read."""
    firsts: dict[Hashable, Asked] = {}
    repeats: dict[Hashable, list[Asked]] = {}
    brackets: list[Asked] = []
    unreached: list[Asked] = []
    has_lists = False
    for number, found in enumerate(entries):
        each = _asked(found, with_answers)
        key = (each.id, each.text, each.context.text) if each.id or found.is_annotation else number
        if firsts.setdefault(key, each) is not each:
            repeats.setdefault(key, []).append(each)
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
        each.fault = in_doubt("[]")
    for each in unreached:  # annotators work from the top, so they have not seen what follows the last span
        each.fault = UNANNOTATED
    firsts |= {key: _joined([firsts[key], *later], notes) for key, later in repeats.items()}
    asked = list(firsts.values())
    _give_ids(asked, notes)
    return asked


def _asked(found: Found, with_answers: bool) -> Asked:
    record, context = found.record, found.context.text
    given_id, text, is_answerable = "", "", False
    accepted: list[str] = []
    sought: list[Answer] = []
    try:
        given_id = as_text(record.get("id"), "id").strip()
        question = text_in(record, "question") if context else ""
        if not (fault := text_fault(context, "context") or text_fault(question, "question")):
            # Stray spaces are more common in one class of questions, and would give the label away.
            text = " ".join(question.split())
            if with_answers and not (fault := found.fault or _fault_of_answers(record, context)):
                accepted, sought = answers_of(record, context)
                is_answerable = as_flag(record.get("is_impossible")) is False
    except BadRecord as error:
        raise error_at(f"{found.place} (id {quoted(given_id)})" if given_id else found.place, error) from None
    return Asked(found.place, found.context, found.document, given_id, text, accepted, sought, is_answerable, fault)


def _fault_of_answers(record: Record, context: str) -> Fault | None:
    flag, answers = record.get("is_impossible"), record.get("answers", record.get("text"))
    if isinstance(flag, str) and (fault := cell_fault(flag, "is_impossible")):
        return fault
    return cell_fault(answers, "answers", context) if isinstance(answers, str) and not as_flag(flag) else None


def _joined(group: list[Asked], notes: Counter[str]) -> Asked:
    """It has every answer that was given, or none if most of its annotators found none."""
    first, *others = usable = [each for each in group if not each.fault] or group[:1]
    answered = [each for each in usable if each.accepted]
    notes["joined_rows"] += len(others)
    notes["disputed_answers"] += 0 < len(answered) < len(usable)
    if 2 * len(answered) < len(usable):
        answered = []
    first.accepted = list(dict.fromkeys(answer for each in answered for answer in each.accepted))
    first.sought = [pair for each in answered for pair in each.sought]
    return first


def _give_ids(asked: list[Asked], notes: Counter[str]) -> None:
    """Merged files repeat their ids, and Haystack gives one id to a question that is asked of every document."""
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
