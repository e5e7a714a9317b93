"""From files to a split of checked questions, and to predictions."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from trainables.core.errors import InputError, printable_errors, quoted
from trainables.core.files import read_bytes
from trainables.datasets.examples import Context, Question, Split
from trainables.datasets.readers.alignment import is_placeholder, locate
from trainables.datasets.readers.answers import answers_of
from trainables.datasets.readers.fields import BadRecord, as_text, error_at, fields_of, text_in
from trainables.datasets.readers.formats import entries, text_of
from trainables.datasets.readers.json_values import json_values
from trainables.datasets.readers.layouts import Found, Layouts


@printable_errors()
def read_split(*paths: Path, with_answers: bool = True) -> Split:
    """Several files are the shards of one split."""
    notes: Counter[str] = Counter()
    layouts = Layouts(notes)
    contexts: dict[Context, int] = {}
    questions: dict[str, Question] = {}
    repaired = set()
    for found in (
        found for path in paths for at, entry in entries(path, notes) for found in layouts.questions_in(entry, at)
    ):
        index = contexts.setdefault(found.context, len(contexts))
        question, moved = _question(found, index, f"row-{len(questions)}", with_answers)
        if found.document and question.id in questions and questions[question.id].context != index:
            # Haystack gives a question that is asked of every document one id.
            question = replace(question, id=f"{question.id}/{found.document}")
            notes["renamed_ids"] += 1
        if question.id in questions:
            raise InputError(f"{found.place}: the id {quoted(question.id)} is used twice. Give each question its own.")
        questions[question.id] = question
        if not question.trainable and all(map(is_placeholder, question.answers)):
            notes["placeholder_answers"] += 1
        if moved:
            repaired.add(question.id)
    if not questions:
        raise InputError(f"{paths[0]}: holds no questions. Check that this is the right file.")
    return Split(list(contexts), list(questions.values()), frozenset(repaired), dict(+notes))


@printable_errors()
def read_predictions(path: Path) -> dict[str, str]:
    (_, predictions), *more = json_values(text_of(read_bytes(path), path)[0], path)
    form = 'Predictions are one JSON object of {"id": "answer"}, with "" for no answer.'
    if more or not isinstance(predictions, dict):
        raise InputError(f"{path}: not a single JSON object. {form}")
    for question_id, answer in predictions.items():
        if not isinstance(answer, str):
            raise InputError(f"{path}: the value of {quoted(question_id)} is {quoted(answer)}, and not text. {form}")
    return predictions


def _question(found: Found, index: int, default_id: str, with_answers: bool) -> tuple[Question, bool]:
    """The question, and whether its answer had to be repaired."""
    given_id, context = "", found.context.text
    try:
        record = fields_of(found.record)
        given_id = as_text(record.get("id"), "id").strip()
        # Stray spaces are more common in one class of questions, and would give the label away.
        text = " ".join(text_in(record, "question").split())
        accepted, sought = answers_of(record, context) if with_answers else ([], [])
    except BadRecord as error:
        raise error_at(f"{found.place} (id {quoted(given_id)})" if given_id else found.place, error) from None
    for answer, stated in sought:
        if span := locate(answer, context, stated):
            as_stated = (
                context[slice(*span)] == answer.strip() if stated is None else context.startswith(answer, stated)
            )
            return Question(given_id or default_id, text, index, tuple(accepted), *span), not as_stated
    return Question(given_id or default_id, text, index, tuple(accepted)), False
