"""Reads the answers of a record, in each of the shapes that formats give them."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from trainables.core.errors import quoted
from trainables.datasets.readers.alignment import as_in_context
from trainables.datasets.readers.conventions import placeholder
from trainables.datasets.readers.records import (
    BadRecord,
    GivenAnswer,
    Record,
    as_flag,
    as_offset,
    as_text,
    cell_fault,
    column_option,
    fields_of,
    is_blank,
    required,
)

EMPTY_LIST = "[]"
_SQUAD_KEYS = {"text", "answer_start"}
_PACKED = re.compile(r"""\s*(\{\s*['"]|\[\s*(['"{]|np\.str_\())""")
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# Strings are matched first, so that nothing inside one is changed.
_NUMPY_FORMS = re.compile(rf"""({_STRING})(\s+(?=['"]))?|\b(?:array|np\.\w+)(?=\()|,\s*dtype=[\w'<]+""")


def answers_of(record: Record, context: str) -> tuple[list[str], list[GivenAnswer]]:
    """Returns a record's accepted answers, and the answers to look for in the context. The two differ only in MRQA."""
    impossible, detected = as_flag(record.get("is_impossible")), record.get("detected_answers")
    if "answers" not in record and "text" in record and "answer_start" in record:  # Haystack's table calls it `text`.
        record = {**record, "answers": record["text"]}
    if "answers" not in record and not impossible and detected is None:
        raise BadRecord(
            "'answers' is missing. Add it, or an 'answer' column, and leave it empty where a question has no answer. "
            f"If it has another name, give that with {column_option('answers')}. Only `predict` takes questions alone"
        )
    starts = record.get("answer_start")
    if isinstance(starts, str) and (placeholder(starts) or cell_fault(starts, "answer_start")):
        starts = None  # There is no answer, or a formula failed to find it.
    given = _pairs(_unpacked(record.get("answers"), starts, context), starts)
    given = [(_with_line_breaks(text, context), start) for text, start in given]
    placed = _detected(detected, context) if detected else []
    accepted = [as_in_context(text, context) for text, _ in given or placed]
    if impossible and all(placeholder(each) or cell_fault(each, "answers") for each in accepted):
        return [], []
    if impossible:
        raise BadRecord("'is_impossible' is true, but it has answers. Remove one or the other")
    if impossible is False and not accepted and not _is_not_given(record.get("answers")):
        raise BadRecord("'is_impossible' is false, but it has no answer. Add one, or write true")
    return accepted, placed + given


def may_mean_brackets(record: Record, context: str) -> bool:
    """Tells whether an answer that was read as an empty list could be text of the context, such as code."""
    cell = record.get("answers")
    if not (isinstance(cell, str) and cell.strip() == EMPTY_LIST and EMPTY_LIST in context):
        return False
    return not as_flag(record.get("is_impossible")) and str(record.get("answer_start")).strip() != EMPTY_LIST


def is_written_as_list(cell: str, context: str) -> bool:
    """Tells whether a cell holds a printed list or object, and not the bare text of an answer."""
    return (cell.strip() == EMPTY_LIST or bool(_PACKED.match(cell))) and cell not in context


def _with_line_breaks(answer: str, context: str) -> str:
    """Restores the line breaks in an answer, which Label Studio writes as a backslash and an n."""
    return answer.replace("\\n", "\n") if "\\n" in answer and answer not in context else answer


def _is_not_given(answers: Any) -> bool:
    """Tells whether Haystack's tool marked the question as having no answer. That tool leaves `is_impossible` false."""
    listed = answers if isinstance(answers, list) else []
    return any(isinstance(each, dict) and each.get("answer_category") == "NOT_GIVEN" for each in listed)


def _pairs(given: Any, starts: Any) -> list[GivenAnswer]:
    """Pairs each answer with its offset, whether the answers come as one text, a list or an object."""
    if isinstance(given, dict):
        answer = given if given.keys() == _SQUAD_KEYS else fields_of(given)
        given = answer["answers"] if "answers" in answer and "text" not in answer else required(answer, "text")
        starts = answer.get("answer_start")
    texts = given if isinstance(given, list) else [given]
    if isinstance(starts, str) and starts.strip().startswith("["):
        starts = re.sub(r"np\.\w+\((.*?)\)", r"\1", starts).strip("[] ").replace(",", " ").split()
    if not isinstance(starts, list):  # A single offset belongs to the first answer.
        starts = [starts, *[None] * (len(texts) - 1)][: len(texts)]
    if len(starts := starts or [None] * len(texts)) != len(texts):
        raise BadRecord("'answer_start' must list one offset for each answer")
    pairs = []
    for text, start in zip(texts, starts, strict=True):
        if isinstance(text, dict):
            pairs += _pairs(text, None)
        elif not is_blank(text):
            pairs.append((as_text(text, "answers"), as_offset(start)))
    return pairs


def _unpacked(cell: Any, starts: Any, context: str) -> Any:
    """Parses a cell that holds a list or an object, and returns any other cell as it is."""
    if not isinstance(cell, str):
        return cell
    if cell.strip() == EMPTY_LIST:
        # The brackets are text if the offset points at them.
        with suppress(BadRecord):
            if (start := as_offset(starts)) is not None and context.startswith(EMPTY_LIST, start):
                return cell
        return []
    if not _PACKED.match(cell) or cell in context:
        return cell
    if (value := parse_cell(cell)) is None:
        raise BadRecord(f"'answers' is {quoted(cell)}, a broken list or object. Write JSON, or the bare text")
    return value


def parse_cell(cell: str) -> Any:
    """Parses a value that is written as JSON, or as Python or numpy print it. Returns None if the text is neither."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    literal = _NUMPY_FORMS.sub(lambda found: (found[1] or "") + ("," if found[2] else ""), cell.strip())
    try:
        with warnings.catch_warnings(action="ignore"):
            # The round trip through JSON lets out only what a JSON file could hold.
            return json.loads(json.dumps(ast.literal_eval(literal)))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


def _detected(detected: Any, context: str) -> list[GivenAnswer]:
    """Reads MRQA's `detected_answers`. Their spans include the last character, and their texts may differ in case."""
    try:
        if isinstance(detected, dict):  # The hub's copy has an object of lists.
            firsts = [(each["start"][0], each["end"][0]) for each in detected["char_spans"]]
            spans = list(zip(detected["text"], firsts, strict=True))
        else:
            spans = [(each["text"], each["char_spans"][0]) for each in detected]
        found = [(as_text(text, "text"), context[int(a) : int(b) + 1], as_offset(a)) for text, (a, b) in spans]
    except (LookupError, TypeError, ValueError, OverflowError):
        raise BadRecord("'detected_answers' must give each answer's 'text' and 'char_spans', as in MRQA") from None
    return [(held if _letters(held) == _letters(text) else text, start) for text, held, start in found if text.strip()]


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text.lower()) or text
