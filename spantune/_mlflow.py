"""What MLflow calls to load a logged model. Every logged model names this module, so it can never move."""

from dataclasses import asdict, dataclass, fields
from typing import Any

import pandas as pd

from spantune import Answerer, Prediction


@dataclass(frozen=True)
class _Served:
    answerer: Answerer

    def predict(self, table: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        found = self.answerer.answer_many(zip(table["question"], table["context"], strict=True), progress=False)
        return pd.DataFrame(map(asdict, found), index=table.index, columns=[field.name for field in fields(Prediction)])


def _load_pyfunc(path: str) -> _Served:
    return _Served(Answerer(path))
