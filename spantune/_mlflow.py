"""The loader that MLflow calls for a logged model. Every logged model names this module, so it can never move."""

import logging
import sys
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

from spantune import Answerer, InputError, Prediction


class _BadRequest(MlflowException, InputError):
    """Bad input, which MLflow's server answers with status 400 and the message."""


@dataclass(frozen=True)
class _Served:
    """A run's winner, behind MLflow's `pyfunc` interface.

    `search` and `train` register an exportable winner under the run's name, with the alias `winner`. A later winner
    becomes the next version, and if another model has the name, the run's id is added. `export --mlflow` makes any
    export such a model. It holds Spantune's code and pinned requirements, so it loads without Spantune installed.
    The requirements of a model in ONNX leave out torch.

    The commands below serve a run's winner. For such an export, pass its folder as `-m DIR`. In Python,
    `mlflow.pyfunc.load_model` takes either. `spantune serve` starts sooner than MLflow's server, and takes less
    memory.
    """

    answerer: Answerer

    def predict(self, table: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Returns a data frame with an answer for each row, or over HTTP a list under `predictions`.

        A bad row or parameter gets status 400 and a message. A fault of the model gets 500, with its cause only in the
        server's log.

        Params:
            top_k: Above 0, the rows that share a question are its documents, and each of its best answers gets a row,
                with `question` and `document`. An optional input column `document` names them in place of row numbers.
            threshold: The least confidence at which to answer. -1 is the model's own rule.
            passages: How many of the best passages to read. 0 is the default of `Answerer`.
            all_text: Whether to read all of the text.
        """
        # Only MLflow's kind of error may leave, because the server sends the client a stack trace of any other.
        try:
            _check_cells(table)
            return self._answered(table, params or {})
        except InputError as error:
            raise _BadRequest(str(error), INVALID_PARAMETER_VALUE) from None
        except Exception as error:
            logging.getLogger("spantune").exception("The model failed to answer a request.")
            raise MlflowException("the model failed to answer. The server's log has the cause.") from error

    def _answered(self, table: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        # A signature's parameter cannot be None, so a threshold of -1, and 0 for a count, stand for None.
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


def _check_cells(table: pd.DataFrame) -> None:
    """Raises InputError for a cell that cannot be used. MLflow checks only that the columns are there."""
    for column in ("question", "context"):
        for row, cell in enumerate(table[column]):
            if not isinstance(cell, str):
                found = "missing" if pd.api.types.is_scalar(cell) and pd.isna(cell) else f"{cell!r:.60}"
                raise InputError(f"the {column} of row {row} is {found}. Give a string.")
            if column == "question" and not cell.strip():
                raise InputError(f"the question of row {row} is empty. Fill it in, or remove the row.")
    for row, name in enumerate(table.get("document", ())):
        if not pd.api.types.is_scalar(name):
            raise InputError(f"the document of row {row} is {name!r:.60}. Give its name as a string.")


def _load_pyfunc(path: str) -> _Served:
    # MLflow's server sends a stack trace for a CSV or Parquet body that it cannot parse, and has no setting against it.
    server = sys.modules.get("mlflow.pyfunc.scoring_server")
    if refuse := getattr(server, "_handle_serving_error", None):
        vars(server)["_handle_serving_error"] = partial(refuse, include_traceback=False)
    return _Served(Answerer(path))
