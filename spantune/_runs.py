"""The Python API for runs: `search` makes one, `open_run` finds one, and `Run` reads it.

`pipeline` is imported only inside functions, because a logged MLflow model does not carry it.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from spantune._frames import about_frame, data_fields, labelled_from
from spantune._shadowing import check_not_shadowed
from trainables.core.errors import InputError
from trainables.core.files import user_path

if TYPE_CHECKING:
    import pandas as pd

    from pipeline.plan.request import SearchRequest
    from pipeline.store import runs
    from pipeline.store.trials import TrialRecord, Trials

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class TrialResult:
    """One trial of a run."""

    phase: str
    """The name of its phase."""
    number: int
    """Its number in that phase, from 0."""
    state: str
    """One of "complete", "running", "pruned", "diverged" and "failed"."""
    params: dict[str, Any]
    """Its searched settings, by name."""
    metrics: dict[str, float]
    """Its latest scores on dev. An average's are cross-validated on train and dev, and a fold's are on that fold."""
    test_metrics: dict[str, float] | None
    """A winner's scores on test, or None."""
    examples: int
    """How many examples it has trained on."""
    seconds: float
    """How long it has run."""
    error: str | None
    """The first line of its error, or None."""


class Run:
    """A stored run. Its members stay up to date while the search goes on."""

    name: str
    """The run's name."""
    home: Path
    """The folder that holds the runs."""

    def __init__(self, name: str, home: Path) -> None:
        self.name, self.home = name, home

    def __repr__(self) -> str:
        return f"Run({self.name!r}, home={str(self.home)!r})"

    @property
    def trials(self) -> list[TrialResult]:
        """A `TrialResult` for each trial, phase by phase and best first. Folds and combined models come last."""
        from pipeline.views.leaderboard import trial_groups

        run, phases = self._with_trials()
        return [_result(run, trial) for trials in trial_groups(run, phases) for trial in trials]

    @property
    def winner(self) -> TrialResult | None:
        """The `TrialResult` whose model `export` writes, or None until the last phase has a complete trial."""
        from pipeline.store.winner import run_winner

        run = self._stored()
        best = run_winner(run)
        return _result(run, best) if best else None

    @property
    def verdict(self) -> dict[str, Any] | None:
        """A dict of what the search gained, or None while the run is unfinished.

        `text` is the verdict in words, `winner` names the winning trial, and `is_real` says whether the search as a
        whole gained. Each comparison has a `split`, a `gain` in F1, and `is_real`. The gain's 95% interval runs from
        `low` to `high`, is taken `over` some articles, and allows for a number of `candidates`.

        The dict itself compares the winner with trial 0, the defaults (`winner_f1`, `default_f1`, `seeds`). Each other
        comparison that was made has a key of its own.

        Keys:
            added: A winning average, refit, soup or ensemble against the best trial (`kind`, `winner_f1`, `best_f1`).
            settings: That best trial against trial 0 (`best_f1`, `default_f1`).
            untrained: The best trained model (`trained`, `trained_f1`) against the best untrained reader (`model`,
                `trial`, `untrained_f1`, `has_won`).
            input: The same against the last phase's best input, with `input_f1`.
            runner_up: The best trial (`best`, `best_f1`) against the second (`trial`, `runner_up_f1`).
            ensemble: An ensemble (`trials`, `is_kept`) against the best trial.
            speed: For `shrink`, the `student` with its `latency_ms` and `max_latency`, and the comparisons `teacher`
                and `download` (`model`, `latency_ms`, `student_f1`, `rival_f1`).
        """
        from pipeline.store.winner import current_verdict
        from pipeline.views.verdict import verdict_lines

        run, phases = self._with_trials()
        if (verdict := current_verdict(run, phases)) is None:
            return None
        figures = verdict.model_dump(exclude={"winners", "winner_key"})
        text = "\n".join(verdict_lines(run, phases)) or "Only the defaults were trained."
        return {"is_real": False, **figures, "text": text}

    def to_dataframe(self) -> "pd.DataFrame":
        """Returns the leaderboard, with the columns of `spantune leaderboard --csv`."""
        import pandas as pd

        from pipeline.views.leaderboard import flat_row, leaderboard_rows

        return pd.DataFrame(map(flat_row, leaderboard_rows(*self._with_trials())))

    def report(self, path: PathLike | None = None, *, overwrite: bool = False) -> Path:
        """Writes the HTML report, and returns its path.

        Args:
            path: The file to write. The default is `NAME-report.html`.
            overwrite: Whether to replace an existing file.
        """
        from pipeline.outputs import check_writable, write_text
        from pipeline.report.page import render_report

        file = user_path(os.fspath(path or f"{self.name}-report.html"))
        check_writable(file, overwrite)
        write_text(file, render_report(self._stored()))
        return file

    def export(
        self,
        folder: PathLike | None = None,
        *,
        overwrite: bool = False,
        onnx: bool = False,
        int8: bool = False,
        precision: float | None = None,
        max_latency: float | None = None,
        mlflow: bool = False,
        data: "PathLike | pd.DataFrame | None" = None,
        max_questions: int | None = None,
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
        shares: str | Sequence[float] | None = None,
    ) -> Path:
        """Writes the winner as `spantune export` does, and returns the folder.

        Args:
            folder: A new or empty folder. The default is `NAME-model`.
            overwrite: Whether to replace an earlier export.
            onnx, int8, precision, max_latency, mlflow, max_questions: The command's options of those names.
            data: New questions, as a path or a data frame, on which to fit the threshold and the confidence.
            columns, encoding, shares: As for `search`.
        """
        from pipeline.export.folder import export_winner
        from pipeline.export.options import ExportOptions
        from trainables.datasets.options import ReadOptions

        if data is None and (max_questions is not None or columns or encoding or shares):
            raise InputError("max_questions, columns, encoding and shares are for data. Give it, or leave them out.")
        target = user_path(os.fspath(folder or f"{self.name}-model"))
        options = ExportOptions(onnx=onnx, int8=int8, precision=precision, max_latency=max_latency, mlflow=mlflow)
        run, reading = self._stored(), ReadOptions.parse(columns, encoding, shares)
        labelled = None if data is None else labelled_from(data, reading, max_questions)
        export_winner(run, target, overwrite, options, labelled)
        return target

    def _stored(self) -> "runs.Run":
        from pipeline.store.runs import Home

        return Home(self.home).find_run(self.name)

    def _with_trials(self) -> tuple["runs.Run", "Trials"]:
        from pipeline.store.study import read_phases

        run = self._stored()
        return run, read_phases(run)


def open_run(name: str | None = None, *, home: PathLike | None = None) -> Run:
    """Returns a stored `Run`.

    Args:
        name: The run's name. The default is the run that was worked on last.
        home: As for `search`.
    """
    check_not_shadowed()

    from pipeline.plan.request import default_home
    from pipeline.store.runs import Home

    found = Home(user_path(os.fspath(home)) if home else default_home()).find_run(name)
    return Run(found.name, found.home.path)


def _result(run: "runs.Run", trial: "TrialRecord") -> TrialResult:
    return TrialResult(
        phase=trial.phase.name,
        number=trial.number,
        state=trial.state,
        params=trial.params,
        metrics=trial.metrics,
        test_metrics=run.record.test_scores.get(trial.key),
        examples=trial.examples,
        seconds=trial.seconds,
        error=trial.error.partition("\n")[0] or None,
    )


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
    max_latency: float | None = None,
    unlabelled: PathLike | None = None,
) -> Run:
    """Runs a search as the command `spantune search` does, and returns its `Run`.

    Defaults and environment variables are the command's. Progress goes to standard error. An interrupt loses nothing:
    repeat the call to resume the search.

    The search runs in a child process that ends with yours, so it works in a notebook or a thread, and leaves your own
    Ray, MLflow and signal handlers alone. The child gets your `sys.path`, so a stage of your own must be in a module,
    not in a notebook's cell.

    Args:
        search: A built-in search's name, a search file, or such a file's content as a dict.
        data: Whatever `--data` takes, or a pandas data frame.
        scale: The size of the search: "smoke", "cpu", "gpu" or "paper".
        home: The folder that holds the runs.
        name: The run's name. The default is the search's name, or "search" for a dict.
        trials: The number of trials in each phase, or "auto" to fill `hours`.
        hours: The time limit.
        set: Settings by name. A value fixes a setting, and a list or `{"low": A, "high": B}` searches it.
        columns: Your data's name for each field, as in `{"context": "review"}`.
        shares: The shares of train, dev and test, as in `(70, 15, 15)`.
        ensemble: False for `--no-ensemble`.
        seed, confirm, refit, metric, sampler, warm_start, encoding: The options of those names.
        max_latency, unlabelled: The options of those names, for `shrink`.
        storage, tracking_uri, address: The folder for models, the MLflow tracker and the Ray cluster.

    Raises:
        InputError: An argument or the data is wrong.
        RuntimeError: The search ended without a winner.
        ImportError: A module of yours hides Spantune's package `pipeline`, `search_spaces` or `trainables`.
    """
    keywords = dict(locals())
    check_not_shadowed()

    from pipeline.plan.machine import check_can_search
    from pipeline.plan.request import OPTIONS, SearchRequest
    from trainables.datasets.options import ReadOptions

    check_can_search()
    with tempfile.TemporaryDirectory(prefix="spantune-") as folder:
        given: dict[str, Any] = {
            **{key: value for key, value in keywords.items() if key in OPTIONS},
            **_search_fields(search),
            **data_fields(data, Path(folder)),
            "home": os.fspath(home) if home else None,
            "storage": os.fspath(storage) if storage else None,
            "unlabelled": os.fspath(unlabelled) if unlabelled else None,
            "settings": _settings(set or {}),
            "reading": ReadOptions.parse(columns, encoding, shares),
        }
        request = SearchRequest(**{key: value for key, value in given.items() if value is not None})
        return Run(_drive(request, Path(folder)), request.home)


def _search_fields(search: PathLike | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(search, Mapping):
        return {"search": "search", "text": _as_yaml(search, "search", indent=1)}
    if not isinstance(search, str | os.PathLike):
        raise InputError(f"search is {search!r:.60}. Give a built-in name, a file or a dict.")
    return {"search": os.fspath(search)}


def _settings(values: Mapping[str, Any]) -> tuple[str, ...]:
    """Writes the dict `set` as the values of `--set`."""
    if not isinstance(values, Mapping):
        raise InputError(f"set is {values!r:.60}. Give a dict, as in {{'learning_rate': 0.001}}.")
    return tuple(f"{key}={_as_yaml(value, f'set[{key!r}]')}" for key, value in values.items())


def _as_yaml(value: object, place: str, indent: int | None = None) -> str:
    """Writes a value as JSON, which is YAML too and keeps the text "no" apart from the truth value."""
    return json.dumps(value, default=partial(_plain, place), ensure_ascii=False, indent=indent)


def _plain(place: str, value: Any) -> Any:
    """Converts a value that JSON does not know to one that it does."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # This covers numpy's numbers and arrays.
        return value.tolist()
    raise InputError(f"{place} holds {value!r:.60}. Give numbers, text, lists and dicts.")


def _drive(request: "SearchRequest", folder: Path) -> str:
    """Runs the search in a process of its own, and returns the run's name.

    Ray must be configured before it is imported, and signals reach only a main thread. A separate process therefore
    lets a search work in any caller, and leaves that caller's own Ray alone.
    """
    from pipeline.errors import BAD_INPUT, SIGNAL_BASE

    outcome_file, sent = folder / "outcome.json", json.dumps(asdict(request), default=partial(_plain, "an argument"))
    # The driver gets the caller's import path, so that it finds the caller's own stages.
    path = os.pathsep.join(str(Path(each).resolve()) for each in sys.path)
    driver = subprocess.Popen(
        [sys.executable, "-m", "pipeline.cli.searching", outcome_file],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"PYTHONPATH": path, "PYTHONIOENCODING": "utf-8"},
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # A terminal's Ctrl-C must reach the driver once, through us.
    )
    with driver:
        assert driver.stdin is not None
        print(sent, file=driver.stdin, flush=True)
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
    message = about_frame(outcome["message"], request.data) if request.data_label else outcome["message"]
    if outcome["status"] > SIGNAL_BASE:
        raise KeyboardInterrupt
    if outcome["status"]:
        raise (InputError if outcome["status"] == BAD_INPUT else RuntimeError)(message)
    return outcome["run"]


def _relay(driver: subprocess.Popen[str]) -> None:
    """Copies the driver's output to Python's own standard error, which is what a notebook shows."""
    for line in driver.stdout or ():
        print(line, end="", file=sys.stderr, flush=True)
    driver.wait()
