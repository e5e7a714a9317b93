"""The kinds of saved model, and the reader of `model.json`. It needs no torch, so a bad folder is refused at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables.core.records import read_record, reading, write_record
from trainables.core.storage import MODEL_RECORD
from trainables.core.upgrades import MODEL_FORMAT


@dataclass(frozen=True)
class ModelKind:
    """A kind of saved model, and what it can do. The name is stored in `model.json`, so it can never change."""

    name: str
    answers: bool = True
    is_classifier: bool = False
    predicts_tokens: bool = False
    needs_transformers: bool = False


KINDS = {
    kind.name: kind
    for kind in (
        ModelKind("language_model", answers=False, predicts_tokens=True),
        ModelKind("replacement_detector", answers=False, predicts_tokens=True),
        ModelKind("span_selector", answers=False),
        ModelKind("encoder_solver"),
        ModelKind("bidaf_solver"),
        ModelKind("bidaf_classifier", is_classifier=True),
        ModelKind("hub_solver", needs_transformers=True),
        ModelKind("hub_classifier", is_classifier=True, needs_transformers=True),
        ModelKind("transformers_solver", needs_transformers=True),
        ModelKind("ensemble"),
    )
}
ENSEMBLE, TRANSFORMERS_SOLVER = KINDS["ensemble"], KINDS["transformers_solver"]


@dataclass(frozen=True)
class ModelRecord:
    """The content of `model.json`: a saved model's kind, the shape of its parts and its rule for answering."""

    kind: ModelKind
    shape: Mapping[str, Any]
    """The configs of the model's parts, by name."""
    rule: Mapping[str, Any] | None
    """How the model reads and when it answers. None for a model that was only pretrained."""

    @classmethod
    def read(cls, folder: Path) -> "ModelRecord":
        """Reads the record in a model's folder."""
        stored = read_record(folder / MODEL_RECORD, MODEL_FORMAT)
        with reading(folder / MODEL_RECORD):
            kind = KINDS[stored["kind"]]
            shape = {key: value for key, value in stored.items() if key not in ("format", "kind", "rule")}
            return cls(kind, shape, stored["rule"])

    def write(self, folder: Path) -> None:
        """Writes the record into a model's folder."""
        write_record(folder / MODEL_RECORD, MODEL_FORMAT, {"kind": self.kind.name, **self.shape, "rule": self.rule})

    @property
    def threshold(self) -> float:
        """The log-odds of an answer above which the model answers."""
        if self.rule is None:
            raise TypeError("a model that was only pretrained has no threshold")
        return self.rule["threshold"]


def is_saved_model(folder: Path) -> bool:
    """Tells whether a folder holds one of our models, as opposed to a bare `transformers` checkpoint."""
    return (folder / MODEL_RECORD).exists()
