"""doccano's export of a sequence labelling project, and other rows whose answers are a list of spans."""

from trainables.datasets.readers.annotations import Annotation, spans_in
from trainables.datasets.readers.fields import Record, object_in

DOCCANO_KEYS = ("label", "labels", "entities", "annotations")
"""Where its versions and its kinds of project keep the spans."""


def doccano_annotations(entry: Record, record: Record) -> list[Annotation]:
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
