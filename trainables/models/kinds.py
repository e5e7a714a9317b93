"""The kinds of saved model, and the reader of `model.json`. It needs no torch, so a bad folder is refused at once."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables.core.formats import MODEL_FORMAT
from trainables.core.storage import MODEL_RECORD, read_record, reading, write_record


@dataclass(frozen=True)
class ModelKind:
    name: str
    loader: str | None
    """The function that makes its network from the record, the folder and the vocabulary's size."""
    answers: bool = True
    is_classifier: bool = False
    predicts_tokens: bool = False
    needs_transformers: bool = False

    def find_loader(self) -> Callable[..., Any]:
        if self.loader is None:
            raise TypeError(f"a model of kind '{self.name}' has no network of its own")
        return pkgutil.resolve_name(f"trainables.models.{self.loader}")


KINDS = {
    kind.name: kind
    for kind in (
        ModelKind("language_model", "saved:load_language_model", answers=False, predicts_tokens=True),
        ModelKind("replacement_detector", "saved:load_replacement_detector", answers=False, predicts_tokens=True),
        ModelKind("span_selector", "saved:load_encoder_solver", answers=False),
        ModelKind("encoder_solver", "saved:load_encoder_solver"),
        ModelKind("bidaf_solver", "saved:load_bidaf"),
        ModelKind("bidaf_classifier", "saved:load_bidaf", is_classifier=True),
        ModelKind("hub_solver", "saved:load_hub", needs_transformers=True),
        ModelKind("hub_classifier", "saved:load_hub", is_classifier=True, needs_transformers=True),
        ModelKind("transformers_solver", "saved:load_transformers_solver", needs_transformers=True),
        ModelKind("ensemble", None),
    )
}
ENSEMBLE, TRANSFORMERS_SOLVER = KINDS["ensemble"], KINDS["transformers_solver"]


@dataclass(frozen=True)
class ModelRecord:
    kind: ModelKind
    shape: Mapping[str, Any]
    """The configs of its parts, by name."""
    rule: Mapping[str, Any] | None
    """How it reads and when it answers. None for a model that was only pretrained."""

    @classmethod
    def read(cls, folder: Path) -> "ModelRecord":
        stored = read_record(folder / MODEL_RECORD, MODEL_FORMAT)
        with reading(folder / MODEL_RECORD):
            kind = KINDS[stored["kind"]]
            shape = {key: value for key, value in stored.items() if key not in ("format", "kind", "rule")}
            return cls(kind, shape, stored["rule"])

    def write(self, folder: Path) -> None:
        write_record(folder / MODEL_RECORD, MODEL_FORMAT, {"kind": self.kind.name, **self.shape, "rule": self.rule})

    @property
    def threshold(self) -> float:
        if self.rule is None:
            raise TypeError("a model that was only pretrained has no threshold")
        return self.rule["threshold"]
