"""Lists a home's runs and their winners."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pipeline.store.runs import Home, Run
from pipeline.store.study import read_phases
from pipeline.store.winner import current_verdict, run_winner
from pipeline.views.verdict import word_verdict
from trainables.core.errors import InputError

KEYS = ("run", "data", "state", "trials", "winner", "dev", "test", "verdict", "error")


def list_runs(home: Home) -> list[dict[str, Any]]:
    """Returns a row for each run, the one last worked on first. A run that cannot be read does not hide the others."""
    rows = []
    for name in reversed(home.run_names()):
        try:
            known = _describe(home.find_run(name))
        except InputError as error:
            known = {"state": "unreadable", "error": str(error)}
        rows.append(dict.fromkeys(KEYS) | {"run": name} | known)
    return rows


def readable_runs(home: Home) -> Iterator[Run]:
    """Yields the runs whose record and trials can be read, the one last worked on first."""
    for name in reversed(home.run_names()):
        with suppress(InputError):
            run = home.find_run(name)
            read_phases(run)
            yield run


def _describe(run: Run) -> dict[str, Any]:
    phases = read_phases(run)
    best, trials = run_winner(run, phases), [trial for each in phases.values() for trial in each]
    is_finished = current_verdict(run, phases) is not None
    wording = word_verdict(run, phases) if is_finished else None
    return {
        "data": run.record.data_label,
        "state": "finished" if is_finished else "unfinished",
        "trials": len(trials),
        "winner": best and best.name,
        "dev": best and best.metrics,
        "test": best and run.record.test_scores.get(best.key),
        "verdict": wording and wording.finding,
    }
