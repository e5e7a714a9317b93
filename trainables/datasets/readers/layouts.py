"""Finding the questions in an entry, be it a whole data set, an article, a paragraph or a flat row."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from trainables.core.errors import quoted
from trainables.core.limits import check_context_length
from trainables.datasets.examples import Context
from trainables.datasets.readers.fields import (
    BadRecord,
    Record,
    as_text,
    error_at,
    fields_of,
    is_blank,
    list_in,
    text_in,
)


class Found(NamedTuple):
    place: str
    context: Context
    record: Any
    document: str = ""
    """An annotation tool's id for the context."""


class Layouts:
    def __init__(self, notes: Counter[str]) -> None:
        self._notes = notes
        self._articles = 0

    def questions_in(self, entry: Any, place: str) -> Iterator[Found]:
        try:
            yield from self._walk(entry, place)
        except BadRecord as error:
            raise error_at(place, error) from None

    def _walk(self, entry: Any, place: str) -> Iterator[Found]:
        if isinstance(entry, list):
            yield from self._each(entry, f"{place}, ")
            return
        if entry is None or (isinstance(entry, dict) and all(map(is_blank, entry.values()))):
            return  # an empty row
        record = fields_of(entry)
        if "paragraphs" in record:
            yield from self._article(record, place)
        elif "qas" in record:  # simpletransformers and MRQA
            yield from self._paragraph(record, place, _title(record))
        elif isinstance(record.get("question"), dict | list) and isinstance(record.get("context"), dict | list):
            yield from self._each(_rows_of_columns(record), f"{place}, ")
        elif "question" in record or "context" in record:
            yield Found(place, _context(record, place, _title(record)), record, _document(record))
        elif "data" in record:
            yield from self._each(list_in(record, "data"), f"{place}, data")
        elif isinstance(entry.get("rows"), list):  # the hub's data set viewer
            yield from self._each(
                [r.get("row", r) if isinstance(r, dict) else r for r in entry["rows"]], f"{place}, rows"
            )
        elif list(entry) != ["header"]:  # MRQA's first line
            raise BadRecord(
                f"no 'data' list, 'paragraphs', 'qas' or 'question' among the keys {quoted(list(entry))}. "
                "Give SQuAD's layout, or rows with a context, a question and answers"
            )

    def _each(self, entries: list[Any], place: str) -> Iterator[Found]:
        for number, entry in enumerate(entries):
            yield from self.questions_in(entry, f"{place}[{number}]")

    def _article(self, record: Record, place: str) -> Iterator[Found]:
        title = _title(record) or f"#{self._articles}"
        self._articles += 1
        for number, paragraph in enumerate(list_in(record, "paragraphs")):
            within = f"{place}.paragraphs[{number}]"
            try:
                yield from self._paragraph(fields_of(paragraph), within, title)
            except BadRecord as error:
                raise error_at(within, error) from None

    def _paragraph(self, record: Record, place: str, title: str) -> Iterator[Found]:
        if not (questions := list_in(record, "qas")):
            self._notes["unasked_contexts"] += 1
            return
        context, document = _context(record, place, title), _document(record)
        within = f"{place}.qas" if place.endswith("]") else f"{place}, qas"
        for number, question in enumerate(questions):
            yield Found(f"{within}[{number}]", context, question, document)


def _title(record: Record) -> str:
    return as_text(record.get("title"), "title").strip()


def _document(record: Record) -> str:
    return as_text(record.get("document_id"), "document_id").strip()


def _context(record: Record, place: str, title: str) -> Context:
    """With no title, it is an article of its own."""
    text = text_in(record, "context")
    check_context_length(text, place)
    return Context(title or text, text)


def _rows_of_columns(record: Record) -> list[Record]:
    """`datasets` and pandas write a table as one list, or one object by row number, for each column."""
    columns = {
        field: column if isinstance(column, dict) else dict(enumerate(column))
        for field, column in record.items()
        if isinstance(column, dict | list)
    }
    for field, column in columns.items():
        if column.keys() != columns["question"].keys():
            raise BadRecord(f"the columns 'question' and '{field}' have different rows. Give each one value a question")
    return [{field: column[row] for field, column in columns.items()} for row in columns["question"]]
