"""Runs one row's command afresh, and reads its figures from the run."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.claims import SEEDS, Claim, measure_claims, recipe_of_claims
from benchmarks.results.figures import ClaimFigures, Measurement
from benchmarks.results.rows import Row
from benchmarks.supervisor import Usage, run_measured
from benchmarks.table import cpu_description, cpu_name
from pipeline.errors import SearchFailed
from pipeline.plan.machine import VISIBLE
from pipeline.store.runs import Home
from trainables.core.storage import remove


@dataclass(frozen=True)
class Bench:
    """Measures rows on the given data and word vectors, and keeps their runs in the folder `work`."""

    data: str
    vectors: str
    work: Path

    def home(self, row: Row) -> Home:
        """Returns the home of a row's run. A classifier shares its solver's, where `run:NAME` finds that solver."""
        return Home(self.work / (row.solver or row).name)

    def has_model(self, row: Row) -> bool:
        """Tells whether the row's run is still there, with a winner."""
        from pipeline.store.winner import run_winner

        run = self.home(row).open_run(row.name)
        return bool(run and run_winner(run))

    def log(self, row: Row) -> Path:
        """Returns the file that gets the messages of the row's command."""
        return self.work / f"{row.name}.log"

    def measure(self, row: Row) -> Measurement:
        """Runs the row's command afresh, and returns its scores, time and peak memory."""
        from pipeline.store.study import read_phases  # these import Optuna, which writing the tables is spared
        from pipeline.store.winner import best_trained
        from pipeline.views.leaderboard import result_record, trial_row

        self._clear(row)
        # The environment may name a storage, a tracker or a cluster, which must not get these runs.
        options = ["--scale=cpu", self._storage(row), "--tracking-uri=home"]
        options += ["--address=local"] if row.command == "search" else []
        vectors = json.dumps(self.vectors, ensure_ascii=False)  # quoted, as `--set` reads YAML
        usage = self._spantune(row, [*row.arguments(self.data, vectors), *options], self.log(row))
        run = self.home(row).find_run(row.name)
        winner = result_record(run)
        trained = best_trained(run, read_phases(run))
        assert trained is not None
        if row.solver:  # A classifier's row is about the classifier, even where its solver won.
            winner |= trial_row(run, trained) | {"trials": [trained.name]}
        verdict = run.record.verdict
        compared = verdict and (verdict.input or verdict.default)
        return Measurement(
            command=row.command_line,
            recipe=row.recipe,
            seed=run.record.definition.seed,
            questions={split: counts["questions"] for split, counts in run.record.data_counts.items()},
            **_setting(),
            device=trained.device,  # An ensemble computes nothing, so its device would not tell the precision.
            seconds=round(usage.seconds),
            gigabytes=round(usage.gigabytes, 2),
            trials=len(winner["trials"]),
            examples=winner["examples"],
            metrics={key: round(value, 4) for key, value in winner["metrics"].items()},
            gain=compared.gain if compared else None,
        )

    def measure_claims(self, claims: Sequence[Claim]) -> ClaimFigures:
        """Trains and scores the claims' variants.

        Their trials are kept until all have ended, so that a stopped benchmark goes on and a finished one starts
        afresh.
        """
        cache = self.work / "claims"
        found = measure_claims(claims, self.data, cache)
        remove(cache)
        return ClaimFigures(recipe=recipe_of_claims(claims), seeds=list(SEEDS), **_setting(), **found)

    def _clear(self, row: Row) -> None:
        """Removes the row's earlier run and cache, as a run that went on from them would report too short a time."""
        if row.name in self.home(row).run_names():
            self._spantune(row, ["remove", row.name, "--force"], self.log(row))
        if row.solver is None and self.home(row).default_storage.exists():
            self._spantune(row, ["remove", "--cache", self._storage(row)], self.log(row))

    def _storage(self, row: Row) -> str:
        return f"--storage={self.home(row).default_storage}"

    def _spantune(self, row: Row, arguments: list[str], log: Path) -> Usage:
        command = [sys.executable, "-m", "pipeline", *arguments, f"--home={self.home(row).path}"]
        usage = run_measured(command, os.environ | {VISIBLE: ""}, log.with_suffix(".out"), log)
        if usage.status != 0:
            cause = "".join(log.read_text(errors="replace").strip().splitlines()[-1:]).removeprefix("error: ")
            raise SearchFailed(f"{row.name} gave no figures: {cause} See {log}.")
        return usage


def _setting() -> dict[str, Any]:
    hardware = f"{cpu_name()}, {cpu_description()}"
    return {"hardware": hardware, "torch": version("torch"), "date": datetime.now(UTC).date().isoformat()}
