"""Runs a search from Python.

The driver gets a process of its own. Ray must be configured before it is imported, and signals reach only a main
thread, so this is what lets a search work in any caller and leave that caller's own Ray alone.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from spantune._runs import PathLike, Run
from spantune._shadowing import check_not_shadowed
from trainables.core.errors import InputError
from trainables.core.files import user_path

if TYPE_CHECKING:
    import pandas as pd

    from pipeline.plan.request import SearchRequest

FRAME_LABEL = "a data frame"
BAD_INPUT, SIGNAL_BASE = 2, 128


def search(
    search: PathLike | Mapping[str, Any],
    data: "PathLike | pd.DataFrame | None" = None,
    *,
    scale: str | None = None,
    home: PathLike | None = None,
    name: str | None = None,
    trials: int | Literal["auto"] | None = None,
    hours: float | None = None,
    set: Mapping[str, Any] | None = None,
    seed: int | None = None,
    confirm: int = 0,
    warm_start: str | None = None,
    storage: PathLike | None = None,
    tracking_uri: str | None = None,
    address: str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    shares: str | Sequence[float] | None = None,
    metric: str | None = None,
    sampler: str | None = None,
    refit: bool = False,
    ensemble: bool | None = None,
) -> Run:
    """Runs, resumes or extends a search, as `spantune search` does with the options of these names.

    `search` is a built-in name, a file, or a file's content as a dict. Progress goes to standard error.
    """
    check_not_shadowed()

    from pipeline.plan.request import SearchRequest
    from trainables.datasets.options import ReadOptions

    with tempfile.TemporaryDirectory(prefix="spantune-") as folder:
        given: dict[str, Any] = {
            **_search_fields(search),
            **_data_fields(data, Path(folder)),
            "scale": scale,
            "home": home and user_path(os.fspath(home)),
            "name": name,
            "trials": trials,
            "hours": hours,
            "settings": _settings(set or {}),
            "seed": seed,
            "confirm": confirm,
            "warm_start": warm_start,
            "storage": storage and user_path(os.fspath(storage)),
            "tracking_uri": tracking_uri,
            "address": address,
            "reading": ReadOptions.parse(columns, encoding, shares),
            "metric": metric,
            "sampler": sampler,
            "refit": refit,
            "ensemble": ensemble,
        }
        request = SearchRequest(**{key: value for key, value in given.items() if value is not None})
        return Run(_drive(request, Path(folder)), request.home)


def _search_fields(search: PathLike | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(search, Mapping):
        return {"search": "search", "text": _as_yaml(search, "search", indent=1)}
    if not isinstance(search, str | os.PathLike):
        raise InputError(f"search is {search!r:.60}. Give a built-in name, a file or a dict.")
    return {"search": os.fspath(search)}


def _data_fields(data: object, folder: Path) -> dict[str, Any]:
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


def _settings(values: Mapping[str, Any]) -> tuple[str, ...]:
    if not isinstance(values, Mapping):
        raise InputError(f"set is {values!r:.60}. Give a dict, as in {{'learning_rate': 0.001}}.")
    return tuple(f"{key}={_as_yaml(value, f'set[{key!r}]')}" for key, value in values.items())


def _as_yaml(value: object, place: str, indent: int | None = None) -> str:
    """JSON is YAML too, and it keeps the text "no" apart from the truth value."""

    def plain(other: Any) -> Any:
        if isinstance(other, os.PathLike):
            return os.fspath(other)
        if isinstance(other, Mapping):
            return dict(other)
        if hasattr(other, "tolist"):  # numpy's numbers and arrays
            return other.tolist()
        raise InputError(f"{place} holds {other!r:.60}. Give numbers, text, lists and dicts.")

    return json.dumps(value, default=plain, ensure_ascii=False, indent=indent)


def _drive(request: "SearchRequest", folder: Path) -> str:
    """Returns the run's name."""
    outcome_file = folder / "outcome.json"
    # The caller's import path goes along, for its own stages.
    path = os.pathsep.join(str(Path(each).resolve()) for each in sys.path)
    driver = subprocess.Popen(
        [sys.executable, "-m", "pipeline.cli.from_python", outcome_file],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"PYTHONPATH": path, "PYTHONIOENCODING": "utf-8"},
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # a terminal's Ctrl-C must reach it once, through us
    )
    with driver:
        assert driver.stdin is not None
        print(json.dumps(asdict(request), default=os.fspath), file=driver.stdin, flush=True)
        try:
            _relay(driver)
        except BaseException:
            driver.send_signal(signal.SIGINT)
            with suppress(Exception):
                _relay(driver)
            raise
    if not outcome_file.exists():
        raise RuntimeError(f"the search ended with status {driver.returncode}. The same call goes on with it.")
    outcome = json.loads(outcome_file.read_text())
    message = outcome["message"]
    if request.data_label:
        message = message.replace(f"{request.data}, line", f"{FRAME_LABEL}, row").replace(
            f"{request.data}", FRAME_LABEL
        )
    if outcome["status"] > SIGNAL_BASE:
        raise KeyboardInterrupt
    if outcome["status"]:
        raise (InputError if outcome["status"] == BAD_INPUT else RuntimeError)(message)
    return outcome["run"]


def _relay(driver: subprocess.Popen[str]) -> None:
    """Through Python's own standard error, which is what a notebook shows."""
    for line in driver.stdout or ():
        print(line, end="", file=sys.stderr, flush=True)
    driver.wait()
