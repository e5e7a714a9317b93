"""Lets a pandas data frame stand wherever the Python API takes the path of data."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainables.core.errors import InputError

if TYPE_CHECKING:
    from pipeline.export.labelled import Labelled
    from trainables.datasets.options import ReadOptions

FRAME_LABEL = "a data frame"


def data_fields(data: object, folder: Path) -> dict[str, Any]:
    """Returns the request's fields for the data. A data frame is first written to a file in the folder."""
    if data is None or isinstance(data, str | os.PathLike):
        return {"data": data and os.fspath(data)}
    import pandas as pd

    if not isinstance(data, pd.DataFrame):
        raise InputError(f"data is {data!r:.60}. Give a path or a pandas data frame.")
    if data.columns.has_duplicates:
        raise InputError(f"{FRAME_LABEL}: has two columns named {data.columns[data.columns.duplicated()][0]!r}.")
    file = folder / "frame.jsonl"
    data.to_json(file, orient="records", lines=True, date_format="iso", default_handler=str)
    return {"data": str(file), "data_label": FRAME_LABEL}


def labelled_from(data: object, reading: "ReadOptions", max_questions: int | None) -> "Labelled":
    """Reads the questions that an export is fitted on, from a path or a data frame."""
    from pipeline.export.labelled import read_labelled

    with tempfile.TemporaryDirectory(prefix="spantune-") as folder:
        given = data_fields(data, Path(folder))
        try:
            labelled = read_labelled(given["data"], reading, max_questions)
        except InputError as error:
            if "data_label" not in given:
                raise
            raise InputError(about_frame(str(error), given["data"])) from None
    return replace(labelled, name=given.get("data_label", labelled.name))


def about_frame(message: str, file: object) -> str:
    """Rewords a message about the file that a data frame was written to, which the user never saw."""
    return message.replace(f"{file}, line", f"{FRAME_LABEL}, row").replace(f"{file}", FRAME_LABEL)
