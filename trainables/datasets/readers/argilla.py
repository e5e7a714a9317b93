"""Argilla's exports: nested as `to_json` writes them, flat as `to_datasets` does, and version 1's hub format."""

from collections.abc import Iterator
from typing import Any

from trainables.datasets.readers.annotations import REJECTED, UNANNOTATED, Annotation
from trainables.datasets.readers.answers import parse_cell
from trainables.datasets.readers.fields import BadRecord, Record, is_blank, object_in

ARGILLA_KEYS = {"_server_id", "responses", "external_id"}

Response = tuple[str, Any, Any, Any]
"""The name of Argilla's question, the user, the value and the status."""


def argilla_annotations(entry: Record, record: Record) -> list[Annotation]:
    """One for each user. A suggestion is a model's, and does not count."""
    if isinstance(entry.get("fields"), dict) and "responses" in entry:
        task = object_in(entry, "metadata") | entry["fields"] | {"id": entry.get("id")}
        responses = _listed(object_in(entry, "responses"))
    elif "_server_id" in entry or ("status" in entry and any(key.endswith(".responses") for key in entry)):
        task = {key: value for key, value in entry.items() if ".responses" not in key and ".suggestion" not in key}
        responses = _flat(entry)
    elif "external_id" in entry and (asked := {key: entry[key] for key in entry if f"{key}-suggestion" in entry}):
        task = {key: value for key, value in entry.items() if key not in asked} | {"id": entry["external_id"]}
        responses = _listed(asked)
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


def _listed(responses: Record) -> Iterator[Response]:
    for name, listed in responses.items():
        for each in _list(listed):
            yield name, each.get("user_id"), each["value"], each.get("status")


def _flat(entry: Record) -> Iterator[Response]:
    for key in entry:
        if key.endswith(".responses") and (values := _list(entry[key])):
            users = _list(entry.get(f"{key}.users")) or range(len(values))
            statuses = _list(entry.get(f"{key}.status")) or [None] * len(values)
            for user, value, status in zip(users, values, statuses, strict=True):
                yield key.removesuffix(".responses"), user, value, status


def _list(value: Any) -> list[Any]:
    """In a table it is text."""
    return [] if is_blank(value) else list(parse_cell(value) if isinstance(value, str) else value)
