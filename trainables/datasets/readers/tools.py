"""Which annotation tool wrote an entry."""

from collections.abc import Collection

from trainables.datasets.readers.annotations import Annotation
from trainables.datasets.readers.argilla import ARGILLA_KEYS, argilla_annotations
from trainables.datasets.readers.doccano import DOCCANO_KEYS, doccano_annotations
from trainables.datasets.readers.fields import FieldNames, Record
from trainables.datasets.readers.label_studio import label_studio_annotations
from trainables.datasets.readers.prodigy import PRODIGY_KEYS, prodigy_annotations

_TOOLS = (label_studio_annotations, prodigy_annotations, argilla_annotations, doccano_annotations)
_TELLING_KEYS = {*ARGILLA_KEYS, *PRODIGY_KEYS, *DOCCANO_KEYS, "status"}


def annotations_in(entry: Record, record: Record) -> list[Annotation]:
    """Empty if it is no tool's. The record is the entry's known fields."""
    if "data" not in record and "annotation_id" not in record and _TELLING_KEYS.isdisjoint(entry):
        return []  # most rows are plain, and there may be very many
    return next(filter(None, (tool(entry, record) for tool in _TOOLS)), [])


def columns_to_read(columns: Collection[str], names: FieldNames) -> list[str]:
    """The known ones. A tool's export needs all, as its project may have given the spans any name."""
    known = names.keys(columns)
    if not known or not (ARGILLA_KEYS | PRODIGY_KEYS | {"annotation_id"}).isdisjoint(columns):
        return list(columns)
    spans = () if "answers" in known and "Comments" not in columns else (*DOCCANO_KEYS, "meta", "Comments")
    return [name for name in columns if name in known.values() or name in spans]
