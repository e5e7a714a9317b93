"""Reads the exports of the annotation tools Label Studio, Prodigy, Argilla and doccano."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from trainables.core.errors import quoted
from trainables.datasets.readers.answers import parse_cell
from trainables.datasets.readers.conventions import UTF16
from trainables.datasets.readers.records import BadRecord, Fault, FieldNames, Record, as_offset, is_blank, object_in

UNANNOTATED = Fault("unannotated_tasks", "nobody has annotated it")
REJECTED = Fault("rejected_tasks", "its annotator rejected, ignored or discarded it")
UNMARKED = Fault("unmarked_tasks", "it was imported with an answer, and no annotator marked one")

PRODIGY_KEYS = {"_task_hash", "_input_hash", "_view_id", "spans"}
ARGILLA_KEYS = {"_server_id", "responses", "external_id"}
DOCCANO_KEYS = ("label", "labels", "entities", "annotations")
"""The keys under which doccano's versions and kinds of project keep the spans."""
_TOOL_KEYS = {*ARGILLA_KEYS, *PRODIGY_KEYS, *DOCCANO_KEYS, "status"}

Response = tuple[str, Any, Any, Any]
"""An Argilla response: the name of the question, the user, the value and the status."""


class Annotation(NamedTuple):
    """One annotator's work on one question."""

    task: Record
    """The record that was imported into the tool."""
    work: Record
    """The fields that the annotator marked or typed."""
    fault: Fault | None = None
    counts_utf16: bool = False
    """Whether offsets count UTF-16 units, so that an emoji is two characters. doccano's do, and Label Studio's not."""
    may_be_unread: bool = False
    """Whether the tool writes a task that nobody has seen in the same way as one that has no answer."""


def spans_in(value: Any) -> list[Record] | None:
    """Reads a list of spans, each with `start`, `end` and perhaps `text`. Returns None if the value is no such list."""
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
    """Turns marked spans into answers. Most exports leave out a span's text, which is then cut from the context."""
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


def annotations_in(entry: Record, record: Record) -> list[Annotation]:
    """Returns the annotations in an entry, or none if no tool wrote it. `record` holds the entry's known fields."""
    if "data" not in record and "annotation_id" not in record and _TOOL_KEYS.isdisjoint(entry):
        return []  # Most rows are plain, and there may be very many.
    return (
        _label_studio_annotations(entry, record)
        or _prodigy_annotations(entry)
        or _argilla_annotations(entry)
        or _doccano_annotations(entry, record)
    )


def columns_to_read(columns: Collection[str], names: FieldNames) -> list[str]:
    """Chooses the columns of a table that are worth loading.

    Those are the known fields, or all columns of a tool's export, whose project may have given the spans any name.
    """
    known = names.keys(columns)
    if not known or not (ARGILLA_KEYS | PRODIGY_KEYS | {"annotation_id"}).isdisjoint(columns):
        return list(columns)
    spans = () if "answers" in known and "Comments" not in columns else (*DOCCANO_KEYS, "meta", "Comments")
    return [name for name in columns if name in known.values() or name in spans]


def _label_studio_annotations(entry: Record, record: Record) -> list[Annotation]:
    """Reads Label Studio's exports. The full JSON has an entry a task, and JSON-MIN and CSV one an annotation."""
    if isinstance(record.get("data"), dict) and "question" not in record and "context" not in record:
        return _label_studio_task(record)
    if "annotation_id" in record and "annotator" in record:
        # A row does not tell what was imported from what was typed.
        return [Annotation({}, entry, UNANNOTATED if is_blank(record["annotation_id"]) else None)]
    return []


def _label_studio_task(task: Record) -> list[Annotation]:
    """Reads the annotations of one task in Label Studio's full JSON."""
    data = task["data"]
    if "id" in task:
        data = {key: value for key, value in data.items() if key.lower() != "id"} | {"id": task["id"]}
    found = []
    try:
        for annotation in task.get("annotations") or []:
            if not annotation.get("was_cancelled"):
                spans: dict[str, list[Any]] = {}
                for result in annotation["result"]:
                    value = result.get("value", {})  # A relation between spans has no value.
                    if "start" in value or "text" in value:
                        spans.setdefault(str(result.get("from_name", "answer")), []).append(value)
                work = {name: _typed_or_marked(values) for name, values in spans.items()}
                found.append(Annotation(data, work))
    except (AttributeError, KeyError, TypeError):
        raise BadRecord("'annotations' must list each annotation with its 'result', as Label Studio does") from None
    return found or [Annotation(data, {}, UNANNOTATED)]


def _typed_or_marked(values: list[Record]) -> Any:
    """Returns plain text for what was typed into one box, such as the question, and otherwise the marked spans."""
    match values:
        case [{"text": [str(typed)], **rest}] if "start" not in rest:
            return typed
    return values


def _prodigy_annotations(entry: Record) -> list[Annotation]:
    """Reads Prodigy's `db-out`, where `answer` is the annotator's verdict and the answers are in `spans`."""
    verdict = entry.get("answer")
    if verdict not in ("accept", "reject", "ignore") or PRODIGY_KEYS.isdisjoint(entry):
        return []
    # Prodigy's `tokens` look like spans too. An annotator who accepts a task accepts all else that it shows.
    work = {key: value for key, value in entry.items() if key != "answer" and (key == "spans" or not spans_in(value))}
    return [Annotation(object_in(entry, "meta"), work, None if verdict == "accept" else REJECTED)]


def _argilla_annotations(entry: Record) -> list[Annotation]:
    """Reads Argilla's exports, with one annotation for each user. A model's suggestion does not count.

    An export is nested as `to_json` writes it, flat as `to_datasets` does, or in the hub format of version 1.
    """
    if isinstance(entry.get("fields"), dict) and "responses" in entry:
        task = object_in(entry, "metadata") | entry["fields"] | {"id": entry.get("id")}
        responses = _argilla_nested(object_in(entry, "responses"))
    elif "_server_id" in entry or ("status" in entry and any(key.endswith(".responses") for key in entry)):
        task = {key: value for key, value in entry.items() if ".responses" not in key and ".suggestion" not in key}
        responses = _argilla_flat(entry)
    elif "external_id" in entry and (asked := {key: entry[key] for key in entry if f"{key}-suggestion" in entry}):
        task = {key: value for key, value in entry.items() if key not in asked} | {"id": entry["external_id"]}
        responses = _argilla_nested(asked)
    else:
        return []
    works: dict[Any, Record] = {}
    faults = {}
    try:
        for name, user, value, status in responses:
            works.setdefault(user, {})[name] = value
            faults[user] = {"discarded": REJECTED, "draft": UNANNOTATED}.get(status)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise BadRecord("its responses must each have a value and a user, as Argilla writes them") from None
    found = [Annotation(task, {} if faults[user] else work, faults[user]) for user, work in works.items()]
    return found or [Annotation(task, {}, UNANNOTATED)]


def _argilla_nested(responses: Record) -> Iterator[Response]:
    for name, listed in responses.items():
        for each in _as_list(listed):
            yield name, each.get("user_id"), each["value"], each.get("status")


def _argilla_flat(entry: Record) -> Iterator[Response]:
    for key in entry:
        if key.endswith(".responses") and (values := _as_list(entry[key])):
            users = _as_list(entry.get(f"{key}.users")) or range(len(values))
            statuses = _as_list(entry.get(f"{key}.status")) or [None] * len(values)
            for user, value, status in zip(users, values, statuses, strict=True):
                yield key.removesuffix(".responses"), user, value, status


def _as_list(value: Any) -> list[Any]:
    """Returns a value as a list. In a table, a list is written as text."""
    return [] if is_blank(value) else list(parse_cell(value) if isinstance(value, str) else value)


def _doccano_annotations(entry: Record, record: Record) -> list[Annotation]:
    """Reads doccano's export of a sequence labelling project, and other rows whose answers are a list of spans."""
    key = next((key for key in (*DOCCANO_KEYS, "spans") if key in entry and spans_in(entry[key]) is not None), None)
    # Rows that have their answers may list the entities of their context as well.
    has_answers = "answers" in record and record["answers"] is not entry.get(key or "")
    if key is None or (has_answers and "Comments" not in entry):
        return []
    task = object_in(entry, "meta") | {name: value for name, value in entry.items() if name != key}
    if isinstance(task.get("data"), str):
        task.setdefault("text", task.pop("data"))
    is_doccano, is_empty = key in DOCCANO_KEYS, not spans_in(entry[key])
    may_be_unread = is_doccano and is_empty and "is_impossible" not in record
    return [Annotation(task, {key: entry[key]}, counts_utf16=is_doccano, may_be_unread=may_be_unread)]
