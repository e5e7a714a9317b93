"""One annotator's work on one question, and the spans in it, as the annotation tools write them."""

from typing import Any, NamedTuple

from trainables.core.errors import quoted
from trainables.datasets.readers.answers import parse_cell
from trainables.datasets.readers.conventions import UTF16
from trainables.datasets.readers.faults import Fault
from trainables.datasets.readers.fields import BadRecord, Record, as_offset

UNANNOTATED = Fault("unannotated_tasks", "nobody has annotated it")
REJECTED = Fault("rejected_tasks", "its annotator rejected, ignored or discarded it")
UNMARKED = Fault("unmarked_tasks", "it was imported with an answer, and no annotator marked one")


class Annotation(NamedTuple):
    task: Record
    """What was imported into the tool."""
    work: Record
    """What the annotator marked or typed."""
    fault: Fault | None = None
    counts_utf16: bool = False
    """Whether offsets are JavaScript's, in which an emoji is two characters."""
    may_be_unread: bool = False
    """Whether the tool writes a task that nobody has seen like one that has no answer."""


def spans_in(value: Any) -> list[Record] | None:
    """Each with its `start`, its `end` and perhaps its `text`. None if the value is no list of spans."""
    if isinstance(value, str) and value.lstrip().startswith(("[{", "[[", "[(", "[]")):
        value = parse_cell(value)
    if isinstance(value, dict) and isinstance(value.get("start"), list) and isinstance(value.get("end"), list):
        value = [{"start": start, "end": end} for start, end in zip(value["start"], value["end"], strict=False)]
    if not isinstance(value, list):
        return None
    spans = list(filter(None, map(_span, value)))
    return spans if len(spans) == len(value) else None


def _span(value: Any) -> Record | None:
    match value:
        case {"start": _, "end": _}:
            return dict(value)
        case {"start_offset": start, "end_offset": end} | [start, end, str()]:
            return {"start": start, "end": end}
    return None


def marked_answers(spans: list[Record], context: str, counts_utf16: bool) -> list[Record]:
    """Most exports leave out the text of their spans."""
    answers = []
    for span in spans:
        start, text = span["start"], span.get("text")
        if not text:
            try:
                start, end = as_offset(start), as_offset(span["end"])
            except BadRecord:
                start = end = None
            if start is None or end is None:
                raise BadRecord(f"the span {quoted(span)} must have whole numbers as its start and end")
            if counts_utf16 and not context.isascii():
                start, end = UTF16.position(context, start), UTF16.position(context, end)
            if end > len(context) or not (text := context[start:end]).strip():
                raise BadRecord(f"the span {quoted(span)} holds no text of the context. Export the file again")
        answers.append({"text": text, "start": start})
    return answers
