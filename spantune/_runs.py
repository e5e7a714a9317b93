"""A stored run, for Python. `pipeline` is imported only when it is used, as a logged model does not carry it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
        """Phase by phase, the best first."""
        from pipeline.store.study import read_phases

        run = self._stored()
        return [_result(run, trial) for trials in read_phases(run).values() for trial in trials]

    @property
    def winner(self) -> TrialResult | None:
        """The best complete trial of the last phase. None until there is one."""
        last = list(self._stored().record.definition.phases)[-1]
        return next((trial for trial in self.trials if trial.phase == last and trial.state == "complete"), None)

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

    def export(self, folder: PathLike | None = None, *, overwrite: bool = False) -> Path:
        """Writes the winner for `Answerer`, by default to NAME-model, and returns the folder."""
        from pipeline.export.folder import export_winner

        target = user_path(os.fspath(folder or f"{self.name}-model"))
        export_winner(self._stored(), target, overwrite)
        return target

    def _stored(self) -> "runs.Run":
        from pipeline.store.runs import Home

        return Home(self.home).find_run(self.name)


def open_run(name: str | None = None, *, home: PathLike | None = None) -> Run:
    """A stored run. With no name, the one that was worked on last."""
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
