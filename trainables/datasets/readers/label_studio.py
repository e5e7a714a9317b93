"""Label Studio's exports. JSON-MIN and CSV have a row for each annotation, and its full JSON is read as such rows."""

from typing import Any

from trainables.datasets.readers.answers import parse_cell
from trainables.datasets.readers.fields import BadRecord, Record, is_blank


def rows_of_task(task: Record) -> list[Record]:
    """A row for each annotation that was not skipped, or else one with no `annotation_id`."""
    row = {**task["data"], "annotator": None, "annotation_id": None}
    if "id" in task:
        row = {key: value for key, value in row.items() if key.lower() != "id"} | {"id": task["id"]}
    rows = []
    try:
        for number, annotation in enumerate(task.get("annotations") or []):
            if not annotation.get("was_cancelled"):
                spans: dict[str, list[Any]] = {}
                for result in annotation["result"]:
                    value = result.get("value", {})  # a relation between spans has none
                    if "start" in value or "text" in value:
                        spans.setdefault(str(result.get("from_name", "answer")), []).append(value)
                # The annotator's word counts, and not an answer that was imported with the task.
                own = {key: value for key, value in row.items() if key.lower() not in ("answer", "answers")}
                rows.append(
                    own | {name: _typed_or_marked(values) for name, values in spans.items()} | {"annotation_id": number}
                )
    except (AttributeError, KeyError, TypeError):
        raise BadRecord("'annotations' must list each annotation with its 'result', as Label Studio does") from None
    return rows or [row]


def _typed_or_marked(values: list[Record]) -> Any:
    """What was typed into one box, such as the question, is plain text."""
    match values:
        case [{"text": [str(typed)], **rest}] if "start" not in rest:
            return typed
    return values


def answers_in(row: Record, named: Any, context: str, is_chosen: bool) -> Any:
    """The row's answers. A project may give its spans any name, and a row with no span lacks the field."""
    # Marked spans count before an answer that was imported with the task, unless --column chose that.
    fields = [named] if is_chosen and not is_blank(named) else [named, *row.values()]
    spans = next(filter(None, map(_spans, fields)), None)
    if not spans:
        return [] if is_blank(named) else named
    # An export may leave out the text of its spans.
    return [
        {"text": span.get("text") or context[span["start"] : span["end"]], "start": span["start"]} for span in spans
    ]


def _spans(value: Any) -> list[Record] | None:
    if isinstance(value, str) and value.lstrip().startswith("[{"):
        value = parse_cell(value)
    return value if isinstance(value, list) and all(map(_is_span, value)) else None


def _is_span(value: Any) -> bool:
    return isinstance(value, dict) and type(value.get("start")) is int and type(value.get("end")) is int
