"""A stored run, for Python. `pipeline` is imported only when it is used, as a logged model does not carry it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spantune._shadowing import check_not_shadowed
from trainables.core.files import user_path

if TYPE_CHECKING:
    import pandas as pd

    from pipeline.store import runs
    from pipeline.store.trials import TrialRecord

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class TrialResult:
    phase: str
    number: int
    state: str
    """One of complete, running, pruned, diverged and failed."""
    params: dict[str, Any]
    metrics: dict[str, float]
    """On dev."""
    test_metrics: dict[str, float] | None
    """Only a winner is scored on test."""
    examples: int
    seconds: float
    error: str | None


class Run:
    """A run in a home. It reads what is stored at each use, so it also follows a search that is under way."""

    def __init__(self, name: str, home: Path) -> None:
        self.name, self.home = name, home

    def __repr__(self) -> str:
        return f"Run({self.name!r}, home={str(self.home)!r})"

    @property
    def trials(self) -> list[TrialResult]:
        """Phase by phase, the best first. Another run's input, and a refit or an ensemble that was kept, come last."""
        from pipeline.store.study import read_phases
        from pipeline.store.winner import trials_outside_phases

        run = self._stored()
        phases = read_phases(run)
        trials = [*(trial for trials in phases.values() for trial in trials), *trials_outside_phases(run, phases)]
        return [_result(run, trial) for trial in trials]

    @property
    def winner(self) -> TrialResult | None:
        """The trial whose model `export` writes. None until the last phase has a complete one."""
        from pipeline.store.winner import run_winner

        run = self._stored()
        best = run_winner(run)
        return _result(run, best) if best else None

    @property
    def verdict(self) -> dict[str, Any] | None:
        """What the search gained, as figures and as `text`. None while it is unfinished."""
        from pipeline.store.study import read_phases
        from pipeline.store.trials import winners_key
        from pipeline.views.verdict import verdict_lines

        run = self._stored()
        phases, figures = read_phases(run), dict(run.record.verdict)
        is_running = any(trial.state == "running" for trials in phases.values() for trial in trials)
        if is_running or figures.pop("winners", None) != winners_key(phases):
            return None
        figures.pop("winner_key", None)
        text = "\n".join(verdict_lines(run, list(phases.values()))) or "Only the defaults were trained."
        return {"is_real": False, **figures, "text": text}

    def to_dataframe(self) -> "pd.DataFrame":
        """One row a trial, with the columns of `spantune leaderboard --csv`."""
        import pandas as pd

        from pipeline.store.study import read_phases
        from pipeline.views.leaderboard import flat_row, leaderboard_rows

        run = self._stored()
        return pd.DataFrame(map(flat_row, leaderboard_rows(run, read_phases(run))))

    def report(self, path: PathLike | None = None, *, overwrite: bool = False) -> Path:
        """Writes the HTML report, by default to NAME-report.html, and returns its path."""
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
    ) -> Path:
        """Writes the winner for `Answerer`, by default to NAME-model, and returns the folder.

        The other arguments are the options of `spantune export`.
        """
        from pipeline.export.folder import export_winner
        from pipeline.export.options import ExportOptions

        target = user_path(os.fspath(folder or f"{self.name}-model"))
        options = ExportOptions(onnx=onnx, int8=int8, precision=precision, max_latency=max_latency, mlflow=mlflow)
        export_winner(self._stored(), target, overwrite, options)
        return target

    def _stored(self) -> "runs.Run":
        from pipeline.store.runs import Home

        return Home(self.home).find_run(self.name)


def open_run(name: str | None = None, *, home: PathLike | None = None) -> Run:
    """A stored run. With no name, the one that was worked on last."""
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
