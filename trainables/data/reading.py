"""Readers for SQuAD's nested JSON, the hub's flat rows, and predictions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainables.data import files
from trainables.data.alignment import locate
from trainables.data.examples import UNPLACED, Context, Question, Split
from trainables.data.limits import check_context_length
from trainables.errors import InputError

KIND_NAMES: dict[type, str] = {str: "text", list: "a list"}


def read_split(path: Path, with_answers: bool = True) -> Split:
    document = files.load(path)
    entries = document.get("data") if isinstance(document, dict) else document
    if not isinstance(entries, list):
        raise InputError(f"{path}: no 'data' list found. Give SQuAD JSON, or the hub's parquet rows.")
    contexts: dict[Context, int] = {}
    questions: dict[str, Question] = {}
    repaired = set()
    for place, context, record in _records(entries, str(path)):
        index = contexts.setdefault(context, len(contexts))
        if not with_answers and isinstance(record, dict):
            record = {**record, "answers": []}
        question, moved = _question(record, place, context.text, index, default_id=f"row-{len(questions)}")
        if question.id in questions:
            raise InputError(f"{place}: the id '{question.id}' is used twice. Give each question its own.")
        questions[question.id] = question
        if moved:
            repaired.add(question.id)
    if not questions:
        raise InputError(f"{path}: holds no questions. Check that this is the right file.")
    return Split(list(contexts), list(questions.values()), frozenset(repaired))


def read_predictions(path: Path) -> dict[str, str]:
    predictions = files.load(path)
    form = 'Predictions are one JSON object of {"id": "answer"}, with "" for no answer.'
    if not isinstance(predictions, dict):
        raise InputError(f"{path}: not a JSON object. {form}")
    for question_id, answer in predictions.items():
        if not isinstance(answer, str):
            raise InputError(f"{path}: the value of '{question_id}' is not text. {form}")
    return predictions


def _records(entries: list[Any], file: str) -> Iterator[tuple[str, Context, Any]]:
    """Each question's place in the file, its context, and its raw record."""
    for number, entry in enumerate(entries):
        place = f"{file}, data[{number}]"
        if isinstance(entry, dict) and "paragraphs" not in entry and entry.keys() & {"question", "context"}:
            text = _context_text(entry, place)
            yield place, Context(_label(entry, "title", place) or text, text), entry
            continue
        for position, paragraph in enumerate(_field(entry, "paragraphs", list, place)):
            within = f"{place}.paragraphs[{position}]"
            context = Context(_label(entry, "title", place) or f"#{number}", _context_text(paragraph, within))
            for index, record in enumerate(_field(paragraph, "qas", list, within)):
                yield f"{within}.qas[{index}]", context, record


def _context_text(record: Any, place: str) -> str:
    text = _field(record, "context", str, place)
    if not text.strip():
        raise InputError(f"{place}: 'context' is empty. Fill it in, or remove the entry.")
    check_context_length(text, place)
    return text


def _question(record: Any, place: str, context: str, index: int, default_id: str) -> tuple[Question, bool]:
    """The question, and whether its answer's offset had to be repaired."""
    # Stray spaces are more common in one class of questions, and would give the label away.
    text = " ".join(_field(record, "question", str, place).split())
    if not text:
        raise InputError(f"{place}: 'question' is empty. Fill it in, or remove the entry.")
    question_id = _label(record, "id", place) or default_id
    answers = _answers(record, place)
    located = ((locate(answer, context, stated), stated) for answer, stated in answers)
    (start, end), stated = next(((span, at) for span, at in located if span), ((UNPLACED, UNPLACED), None))
    question = Question(question_id, text, index, tuple(answer for answer, _ in answers), start, end)
    return question, stated not in (None, start)


def _answers(record: dict[str, Any], place: str) -> list[tuple[str, int | None]]:
    impossible = str(record.get("is_impossible")).lower() in ("true", "1")
    given = record.get("answers")
    if given is None and impossible:
        return []
    if isinstance(given, dict):
        texts = _field(given, "text", list, f"{place}.answers")
        starts = given.get("answer_start") or [None] * len(texts)
        if not isinstance(starts, list) or len(starts) != len(texts):
            raise InputError(f"{place}.answers: 'answer_start' must list one offset for each 'text'.")
        given = [{"text": text, "answer_start": start} for text, start in zip(texts, starts, strict=True)]
    else:
        given = _field(record, "answers", list, place)
    answers = [_answer(answer, f"{place}.answers[{number}]") for number, answer in enumerate(given)]
    answers = [(text, start) for text, start in answers if text.strip()]
    if impossible and answers:
        raise InputError(f"{place}: 'is_impossible' is true, but it has answers. Remove one or the other.")
    return answers


def _answer(answer: Any, place: str) -> tuple[str, int | None]:
    text, start = _field(answer, "text", str, place), answer.get("answer_start")
    try:
        return text, None if start is None else int(start)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{place}: 'answer_start' is {start!r}. Give a whole number.") from error


def _field(record: Any, key: str, kind: type, place: str) -> Any:
    if not isinstance(record, dict) or key not in record:
        raise InputError(f"{place}: '{key}' is missing. Add it, as in SQuAD's layout.")
    value = record[key]
    if not isinstance(value, kind):
        raise InputError(f"{place}: '{key}' is {value!r:.40}. It must be {KIND_NAMES[kind]}.")
    return _storable(value, key, place) if isinstance(value, str) else value


def _label(record: dict[str, Any], key: str, place: str) -> str:
    """An id or a title, which may be a number or absent."""
    return "" if record.get(key) is None else _storable(str(record[key]), key, place)


def _storable(value: str, key: str, place: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{place}: '{key}' holds half of a surrogate pair at character {error.start}. Remove it."
        ) from error
    return value
