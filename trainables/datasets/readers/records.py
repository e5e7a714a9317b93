"""Defines a record of a data file: the names of its fields, how their values are read, and why it may be skipped."""

import math
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from trainables.core.errors import InputError, quoted
from trainables.datasets.examples import Context

_ERROR = re.compile(r"#(N/A|NAME\?|(VALUE|REF|DIV/0|NUM|NULL|SPILL|CALC|ERROR)!)|Err:\d{3}")

GivenAnswer = tuple[str, int | None]
"""An answer's text, and the offset that the file states for it, if any."""

Record = dict[str, Any]
"""An object or a row of a data file. After `FieldNames.fields_of`, its keys are those of `NAMES`."""

# Each field has these names, the preferred first. Letter case, spaces and punctuation make no difference.
NAMES = {
    "id": ("id", "qid", "question_id", "query_id"),
    "title": ("title",),
    "document": (
        *("document", "doc", "document_name", "doc_id", "doc_name", "document_title", "doc_title"),
        *("article_id", "article_title", "file_name", "document_url", "url"),
    ),
    "context": ("context", "passage", "paragraph", "context_text"),
    "question": ("question", "question_text", "query", "query_text"),
    "answers": ("answers", "answer", "answer_text", "answers.text", "short_answers"),
    "answer_start": ("answer_start", "answers.answer_start", "answer_starts", "start", "start_char", "char_start"),
    "is_impossible": ("is_impossible",),
    **{name: (name,) for name in ("text", "data", "paragraphs", "qas", "document_id", "detected_answers")},
    **{name: (name,) for name in ("annotations", "annotation_id", "annotator")},  # Label Studio
    **{name: (name,) for name in ("ctxs", "positive_ctxs", "negative_ctxs", "hard_negative_ctxs")},  # DPR
}
# Spreadsheets write truth values in their own language.
TRUE = {"true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero", "vero", "waar"}
FALSE = {"false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso", "onwaar"}
ABSENT = {"", "nan", "none", "null"}


class Fault(NamedTuple):
    """The reason why a row gives no question. The rest of the file is still read."""

    note: str
    """The key of `NOTES` under which such rows are counted."""
    cause: str


class NoValue(str):
    """A spreadsheet cell that has no value. Its text says what the cell holds instead."""


UNSAVED_FORMULA = NoValue("a formula with no saved value")


def error_cell(shown: str) -> NoValue:
    """Makes the `NoValue` for a cell that shows an error such as #N/A."""
    return NoValue(f"the error {shown}")


def cell_fault(value: Any, field: str, context: str = "") -> Fault | None:
    """Returns the fault of a cell that holds an error or an unsaved formula, or else None.

    A spreadsheet writes its errors into a CSV as text. Such text is no error if the context holds it too.
    """
    if type(value) is str and _ERROR.fullmatch(value) and value not in context:
        value = error_cell(value)
    if not isinstance(value, NoValue):
        return None
    return Fault("unsaved_formulas" if value == UNSAVED_FORMULA else "rows_with_errors", f"'{field}' holds {value}")


def text_fault(text: str, field: str) -> Fault | None:
    """Returns the fault of a context or a question that is empty or holds an error, or else None."""
    return cell_fault(text, field) if text else Fault("incomplete_rows", f"'{field}' is empty")


@dataclass(slots=True)
class RawQuestion:
    """A question as its file gives it, before its answer is located in the context."""

    place: str
    """The file and the row or path, for messages."""
    context: Context
    document: str
    id: str
    text: str
    accepted: list[str]
    """The answers that a prediction is scored against."""
    to_locate: list[GivenAnswer]
    """The answers to look for in the context. The first that is found is trained on."""
    is_answerable: bool
    """Whether the file says outright that the question has an answer."""
    fault: Fault | None
    """The reason why the question is skipped, if it is."""


class BadRecord(Exception):
    """A record cannot be read.

    The message has the cause and the fix, and the catcher adds the place with `error_at`.
    """


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


Columns = tuple[tuple[str, str], ...]


@lru_cache(maxsize=1024)
def _keys_of_fields(keys: tuple[str, ...], columns: Columns) -> dict[str, str]:
    names = NAMES | {field: () for field, _ in columns}
    fields = {_letters(name): (field, rank) for field in names for rank, name in enumerate(names[field])}
    fields |= {_letters(name) or name: (field, 0) for field, name in columns if name}
    found: dict[tuple[str, int], str] = {}
    for key in keys:
        if known := fields.get(_letters(key) or key):
            if known in found:
                raise BadRecord(f"{quoted(found[known])} and {quoted(key)} name the same thing. Keep one")
            found[known] = key
    return {field: key for (field, _), key in sorted(found.items(), reverse=True)}


class FieldNames:
    """Maps the keys of a file to fields, by their usual names or by those that the user gave with `--column`."""

    def __init__(self, columns: Columns = (), needs_pairs: bool = True) -> None:
        self.needs_pairs = needs_pairs
        """Whether a table must have both a question and a context column, and not just one of them."""
        self._columns = tuple(("answers" if field == "answer" else field, name) for field, name in columns)
        self.unseen = {field: name for field, name in self._columns if name}
        """The user's names that no record has had so far."""

    def keys(self, keys: Iterable[str]) -> dict[str, str]:
        """Returns, for each field, the one of these keys that holds it."""
        return _keys_of_fields(tuple(keys), self._columns)

    def fields_of(self, value: Any) -> Record:
        """Returns the known fields of a file's object, under their standard names."""
        if not isinstance(value, dict):
            raise BadRecord(f"expected an object, and found {quoted(value)}. Lay the data out as SQuAD does")
        record = {field: value[key] for field, key in self.keys(value).items()}
        if self.unseen:
            self.unseen = {field: name for field, name in self.unseen.items() if field not in record}
        return record

    def is_chosen(self, field: str) -> bool:
        """Tells whether the user named this field with `--column`."""
        return field in dict(self._columns)

    def name_of(self, field: str) -> str:
        """Returns the user's name for a field, or else its standard name."""
        return dict(self._columns).get(field) or field


fields_of = FieldNames().fields_of


def has_text_as_context(fields: Container[str]) -> bool:
    """Tells whether the field `text` is the context, as in Label Studio.

    Beside an offset and no other answer, `text` is the answer instead, as in Haystack.
    """
    return "context" not in fields and "text" in fields and ("answers" in fields or "answer_start" not in fields)


def column_option(field: str) -> str:
    """Returns the `--column` option that names a field, for error messages."""
    return f"--column {'answer' if field == 'answers' else field}=NAME"


def is_blank(value: Any) -> bool:
    """Tells whether a value is None, NaN or only whitespace."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def required(record: Record, field: str) -> Any:
    """Returns a field's value, and raises `BadRecord` if the record lacks the field."""
    if field not in record:
        fix = f"give its name with {column_option(field)}" if field in ("context", "question") else "correct its name"
        raise BadRecord(f"'{field}' is missing. Add it, or {fix}")
    return record[field]


def list_in(record: Record, field: str) -> list[Any]:
    """Returns a required field whose value must be a list."""
    if not isinstance(value := required(record, field), list):
        raise BadRecord(f"'{field}' is {quoted(value)}. It must be a list")
    return value


def object_in(entry: Record, key: str) -> Record:
    """Returns the object under a key, or an empty one if the value is missing or no object."""
    return value if isinstance(value := entry.get(key), dict) else {}


def text_in(record: Record, field: str) -> str:
    """Returns a required field whose value must be text. A blank value gives the empty string."""
    if is_blank(value := required(record, field)):
        return ""
    if not isinstance(value, str):
        raise BadRecord(f"'{field}' is {quoted(value)}. It must be text")
    return as_text(value, field)


def as_text(value: Any, field: str) -> str:
    """Converts an id, a title or an answer to text. The value may also be a number, or absent."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise BadRecord(f"'{field}' holds half of a surrogate pair at character {error.start}. Remove it") from None
        return value
    if isinstance(value, dict | list | bytes):
        raise BadRecord(f"'{field}' is {quoted(value)}. It must be text or a number")
    if is_blank(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def as_offset(value: Any) -> int | None:
    """Converts a value to a character offset. Returns None if it is absent or negative, as tools write -1 for none."""
    if type(value) is int:
        return value if value >= 0 else None
    written = str(value).strip().lower()
    if written in ABSENT:
        return None
    if pair := re.fullmatch(r"\((\d{1,15}), ?\d+\)", written):  # SubjQA writes the start and the end.
        return int(pair[1])
    # "1.000" is refused, because it is a thousand in much of the world.
    is_number = re.fullmatch(r"-?\d{1,15}(\.00?|(\.\d+)?e\+?\d\d?)?", written)
    if not (is_number and float(written).is_integer()):
        raise BadRecord(
            f"'answer_start' is {quoted(value)}. Give a whole number without separators, or nothing. "
            "If these are no offsets, pass --column answer_start= with no name"
        )
    return as_offset(int(float(written)))


def as_flag(value: Any) -> bool | None:
    """Converts a value of `is_impossible` to a boolean, or to None if it is absent."""
    if value is None or isinstance(value, bool):
        return value
    written = str(value).strip().lower()
    if written not in TRUE | FALSE | ABSENT:
        raise BadRecord(f"'is_impossible' is {quoted(value)}. Write true or false")
    return None if written in ABSENT else written in TRUE


def error_at(place: str, error: BadRecord) -> InputError:
    """Turns a `BadRecord` into the error that the user sees, with its place in front."""
    return InputError(f"{place}: {error}.")
