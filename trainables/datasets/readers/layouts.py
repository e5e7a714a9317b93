"""Finds the questions in an entry of a file, which may be a whole data set, an article, a paragraph or a flat row."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from trainables.core.errors import quoted
from trainables.core.files import check_context_length
from trainables.datasets.examples import Context
from trainables.datasets.readers.alignment import occurs_as_words
from trainables.datasets.readers.annotations import (
    UNANNOTATED,
    UNMARKED,
    Annotation,
    annotations_in,
    columns_to_read,
    marked_answers,
    spans_in,
)
from trainables.datasets.readers.records import (
    BadRecord,
    Fault,
    FieldNames,
    Record,
    as_text,
    error_at,
    fields_of,
    has_text_as_context,
    is_blank,
    list_in,
    text_fault,
    text_in,
)

# DPR's lists say whether their passages hold the answer. In `ctxs`, each passage says so itself.
DPR_PASSAGES = {"positive_ctxs": True, "ctxs": None, "hard_negative_ctxs": False, "negative_ctxs": False}


class FoundRecord(NamedTuple):
    """The record of one question, with its place in the file and its context."""

    place: str
    context: Context
    record: Record
    document: str = ""
    """The name or id of the document that the context is from."""
    is_annotation: bool = False
    """Whether the record is one annotator's work, so that others may follow for the same question."""
    fault: Fault | None = None
    """The reason why the record has no usable answers, if it has none."""
    may_be_unread: bool = False
    """Whether the record has no answer, and nothing says that an annotator saw it."""


class LayoutReader:
    """Recognises the layout of each entry of one split, such as SQuAD's, DPR's or a flat row, and walks through it."""

    def __init__(self, names: FieldNames, notes: Counter[str], with_answers: bool) -> None:
        self._names, self._notes, self._with_answers = names, notes, with_answers
        self._articles = self._retrievals = 0

    def questions_in(self, entry: Any, place: str) -> Iterator[FoundRecord]:
        """Yields the record of every question in an entry, however deeply it is nested."""
        try:
            yield from self._walk(entry, place)
        except BadRecord as error:
            raise error_at(place, error) from None

    def _walk(self, entry: Any, place: str) -> Iterator[FoundRecord]:
        if isinstance(entry, list):
            yield from self._each(entry, f"{place}, ")
            return
        if entry is None or (isinstance(entry, dict) and all(map(is_blank, entry.values()))):
            return  # The row is empty.
        record = self._names.fields_of(entry)
        if "paragraphs" in record:
            yield from self._article(record, place)
        elif "qas" in record:  # simpletransformers and MRQA have paragraphs without articles.
            yield from self._paragraph(record, place, _title(record))
        elif isinstance(record.get("question"), dict | list) and isinstance(record.get("context"), dict | list):
            yield from self._each(_rows_of_columns(entry, self._names), f"{place}, ")
        elif "question" in record and "context" not in record and record.keys() & DPR_PASSAGES.keys():
            yield from self._retrieved(record, place)
        elif annotations := annotations_in(entry, record):
            yield from (self._annotated(each, place) for each in annotations)
        elif "question" in record or "context" in record:
            yield _row(record, place)
        elif "data" in record:
            yield from self._each(list_in(record, "data"), f"{place}, data")
        elif isinstance(entry.get("rows"), list):  # The hub's data set viewer writes this.
            yield from self._each(
                [r.get("row", r) if isinstance(r, dict) else r for r in entry["rows"]], f"{place}, rows"
            )
        elif list(entry) != ["header"]:  # MRQA's first line is a header.
            raise BadRecord(
                f"no 'data' list, 'paragraphs', 'qas' or 'question' among the keys {quoted(list(entry))}. "
                "Give SQuAD's layout, or rows with a context, a question and answers. "
                "For other names, pass --column context=NAME and the like"
            )

    def _each(self, entries: list[Any], place: str) -> Iterator[FoundRecord]:
        for number, entry in enumerate(entries):
            yield from self.questions_in(entry, f"{place}[{number}]")

    def _annotated(self, annotation: Annotation, place: str) -> FoundRecord:
        """Makes a record of one annotation.

        Marked spans count before a typed answer, and that before an imported one, unless --column chose another.
        """
        task, work = self._names.fields_of(annotation.task), self._names.fields_of(annotation.work)
        found = _row(task | work | {"answers": []}, place)._replace(is_annotation=True)
        if not self._with_answers or text_fault(found.context.text, "context"):
            return found
        typed, imported, fault = work.get("answers"), task.get("answers"), annotation.fault
        is_chosen = self._names.is_chosen("answers")
        if imported is not None and not _is_given(typed) and (is_chosen or fault is UNANNOTATED):
            typed = imported
        marked = [typed] if is_chosen and not is_blank(typed) else [typed, *annotation.work.values()]
        if spans := next(filter(None, map(spans_in, marked)), None):
            found.record["answers"] = marked_answers(spans, found.context.text, annotation.counts_utf16)
        elif _is_given(typed):
            found.record["answers"] = typed
        elif _is_given(imported):  # The annotator may have found the imported answer wrong, or confirmed it.
            fault = fault or UNMARKED
        if found.record["answers"]:
            return found._replace(fault=None if fault is UNANNOTATED else fault)
        return found._replace(fault=fault, may_be_unread=annotation.may_be_unread)

    def _retrieved(self, record: Record, place: str) -> Iterator[FoundRecord]:
        """Reads DPR's layout, and yields the question once for each of its passages."""
        name = as_text(record.get("id"), "id").strip() or f"row-{self._retrievals}"
        self._retrievals += 1
        passages = [
            (each, holds) for key, holds in DPR_PASSAGES.items() if record.get(key) for each in list_in(record, key)
        ]
        self._notes["retrieved_passages" if passages else "questions_without_passage"] += len(passages) or 1
        for number, (passage, holds) in enumerate(passages):
            fields = fields_of(passage)
            context = _context({"context": text_in(fields, "text")}, place, _title(fields))
            holds = passage.get("has_answer") if holds is None else holds
            asked = {"id": f"{name}/{number}", "question": record["question"]}
            if "answers" in record:
                answers = list_in(record, "answers")
                if holds is None:
                    holds = any(
                        occurs_as_words(as_text(x, "answers"), context.text) for x in answers if not is_blank(x)
                    )
                asked["answers"] = answers if holds else []
                if holds and any(_is_given(each) for each in answers):
                    asked["is_impossible"] = False
            yield FoundRecord(place, context, asked, f"question {name}")  # One document keeps them in one split.

    def _article(self, record: Record, place: str) -> Iterator[FoundRecord]:
        title = _title(record) or f"#{self._articles}"
        self._articles += 1
        is_single = isinstance(record["paragraphs"], dict)
        for number, paragraph in enumerate([record["paragraphs"]] if is_single else list_in(record, "paragraphs")):
            within = f"{place}.paragraphs[{number}]"
            try:
                yield from self._paragraph(self._names.fields_of(paragraph), within, title, _document(record))
            except BadRecord as error:
                raise error_at(within, error) from None

    def _paragraph(self, record: Record, place: str, title: str, document: str = "") -> Iterator[FoundRecord]:
        if not (questions := list_in(record, "qas")):
            self._notes["unasked_contexts"] += 1
            return
        context, document = _context(record, place, title), _document(record) or document
        within = f"{place}.qas" if place.endswith("]") else f"{place}, qas"
        for number, question in enumerate(questions):
            try:
                yield FoundRecord(f"{within}[{number}]", context, self._names.fields_of(question), document)
            except BadRecord as error:
                raise error_at(f"{within}[{number}]", error) from None


def _row(record: Record, place: str) -> FoundRecord:
    if has_text_as_context(record):
        record["context"] = record.pop("text")
    return FoundRecord(place, _context(record, place, _title(record)), record, _document(record))


def _is_given(answers: Any) -> bool:
    answers = answers.get("text") if isinstance(answers, dict) else answers
    return not is_blank(answers) and answers not in ([], "[]")


def _title(record: Record) -> str:
    return as_text(record.get("title"), "title").strip()


def _document(record: Record) -> str:
    for field in ("document_id", "document"):
        name = record.get(field)
        if not is_blank(name) and not isinstance(name, dict | list | bytes):
            return as_text(name, "document").strip()
    return ""


def _context(record: Record, place: str, title: str) -> Context:
    """Reads a record's context. A context with no title is an article of its own."""
    text = text_in(record, "context")
    check_context_length(text, place)
    return _shared_context(title or text, text)


# Each row brings its own copy of the context, and one is enough for all of its questions.
_shared_context = lru_cache(maxsize=1, typed=True)(Context)


def _rows_of_columns(entry: Record, names: FieldNames) -> list[Record]:
    """Turns a table of columns into rows. `datasets` writes each column as a list, and pandas as an object by row."""
    columns = {
        key: column if isinstance(column, dict) else dict(enumerate(column))
        for key in columns_to_read(entry, names)
        if isinstance(column := entry[key], dict | list)
    }
    rows = columns[names.keys(entry)["question"]].keys()
    for key, column in columns.items():
        if column.keys() != rows:
            raise BadRecord(f"the columns 'question' and '{key}' have different rows. Give each one value a question")
    return [{key: column[row] for key, column in columns.items()} for row in rows]
