"""Label Studio's exports. The full JSON has an entry for each task, and JSON-MIN and CSV one for each annotation."""

from typing import Any

from trainables.datasets.readers.annotations import UNANNOTATED, Annotation
from trainables.datasets.readers.fields import BadRecord, Record, is_blank


def label_studio_annotations(entry: Record, record: Record) -> list[Annotation]:
    if isinstance(record.get("data"), dict) and "question" not in record and "context" not in record:
        return _of_task(record)
    if "annotation_id" in record and "annotator" in record:
        # A row does not tell what was imported from what was typed.
        return [Annotation({}, entry, UNANNOTATED if is_blank(record["annotation_id"]) else None, counts_utf16=True)]
    return []


def _of_task(task: Record) -> list[Annotation]:
    data = task["data"]
    if "id" in task:
        data = {key: value for key, value in data.items() if key.lower() != "id"} | {"id": task["id"]}
    found = []
    try:
        for annotation in task.get("annotations") or []:
            if not annotation.get("was_cancelled"):
                spans: dict[str, list[Any]] = {}
                for result in annotation["result"]:
                    value = result.get("value", {})  # a relation between spans has none
                    if "start" in value or "text" in value:
                        spans.setdefault(str(result.get("from_name", "answer")), []).append(value)
                work = {name: _typed_or_marked(values) for name, values in spans.items()}
                found.append(Annotation(data, work, counts_utf16=True))
    except (AttributeError, KeyError, TypeError):
        raise BadRecord("'annotations' must list each annotation with its 'result', as Label Studio does") from None
    return found or [Annotation(data, {}, UNANNOTATED)]


def _typed_or_marked(values: list[Record]) -> Any:
    """What was typed into one box, such as the question, is plain text."""
    match values:
        case [{"text": [str(typed)], **rest}] if "start" not in rest:
            return typed
    return values
