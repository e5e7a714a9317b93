"""The loader that MLflow calls for a logged model. Every logged model names this module, so it can never move."""

from dataclasses import asdict, dataclass, fields
from typing import Any

import pandas as pd

from spantune import Answerer, Prediction


@dataclass(frozen=True)
class _Served:
    """A model behind MLflow's `pyfunc` interface, which takes and returns data frames."""

    answerer: Answerer

    def predict(self, table: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Answers each row of a table of questions and contexts.

        A signature's parameter cannot be None, so a `threshold` of -1, and 0 for a count, stand for None.
        """
        params = params or {}
        options: dict[str, Any] = {
            "progress": False,
            "threshold": None if params.get("threshold") == -1 else params.get("threshold"),
            "passages": "all" if params.get("all_text") else params.get("passages") or None,
        }
        if params.get("top_k"):
            return self._ranked(table, top_k=params["top_k"], **options)
        found = self.answerer.answer_many(zip(table["question"], table["context"], strict=True), **options)
        return pd.DataFrame(map(asdict, found), index=table.index, columns=[field.name for field in fields(Prediction)])

    def _ranked(self, table: pd.DataFrame, **options: Any) -> pd.DataFrame:
        """Returns a row for each of the best answers. The rows that share a question are its documents."""
        names = table["document"] if "document" in table else [None] * len(table)
        labels = [str(row if pd.isna(name) else name) for row, name in enumerate(names)]
        asked: dict[str, dict[Any, str]] = {}
        for row, (question, context) in enumerate(zip(table["question"], table["context"], strict=True)):
            asked.setdefault(question, {})[row] = context
        rows = [
            {"question": question, **asdict(each), "document": labels[int(each.document)]}
            for question, answers in zip(asked, self.answerer.ask_many(asked.items(), **options), strict=True)
            for each in answers
        ]
        return pd.DataFrame(rows, columns=["question", *(field.name for field in fields(Prediction)), "document"])


def _load_pyfunc(path: str) -> _Served:
    return _Served(Answerer(path))
