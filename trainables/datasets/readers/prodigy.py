"""Prodigy's export, `db-out`. Its `answer` is the annotator's verdict on a task, and the answers are in `spans`."""

from trainables.datasets.readers.annotations import REJECTED, Annotation, spans_in
from trainables.datasets.readers.fields import Record, object_in

PRODIGY_KEYS = {"_task_hash", "_input_hash", "_view_id", "spans"}


def prodigy_annotations(entry: Record, record: Record) -> list[Annotation]:
    verdict = entry.get("answer")
    if verdict not in ("accept", "reject", "ignore") or PRODIGY_KEYS.isdisjoint(entry):
        return []
    # Its `tokens` look like spans too. Whoever accepts a task accepts all else that it shows.
    work = {key: value for key, value in entry.items() if key != "answer" and (key == "spans" or not spans_in(value))}
    return [Annotation(object_in(entry, "meta"), work, None if verdict == "accept" else REJECTED)]
