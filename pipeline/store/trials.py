"""What is known of a trial, and the order of a leaderboard."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from trainables.core.reports import PRUNE_BY, RankBy, Report, ranking_score
from trainables.core.storage import fingerprint

State = Literal["complete", "running", "pruned", "diverged", "failed"]
STATE_ORDER: tuple[State, ...] = ("complete", "running", "pruned", "diverged", "failed")


class Entry(NamedTuple):
    time: float
    report: Report


@dataclass(frozen=True)
class PhaseInfo:
    """What a study's trials have in common."""

    name: str
    study: str
    stage: str
    rank_by: RankBy
    config: dict[str, Any]
    searched: list[str]
    parents: dict[str, str]

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "PhaseInfo":
        return cls(
            name=stored["name"],
            study=stored["study"],
            stage=stored["stage"],
            rank_by=stored["rank_by"],
            config=stored["config"],
            searched=stored["searched"],
            parents=stored["parents"],
        )


@dataclass(frozen=True)
class TrialRecord:
    phase: PhaseInfo
    number: int
    state: State
    params: dict[str, Any]
    started: float
    entries: tuple[Entry, ...] = ()
    mlflow_run_id: str | None = None

    @property
    def key(self) -> str:
        return f"{self.phase.study}/{self.number}"

    @property
    def name(self) -> str:
        return f"{self.phase.name}-{self.number}"

    @property
    def config(self) -> dict[str, Any]:
        return self.phase.config | self.params

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The latest value of each."""
        return {name: value for entry in self.entries for name, value in entry.report.metrics.items()}

    @cached_property
    def examples(self) -> int:
        return max((entry.report.examples for entry in self.entries), default=0)

    @property
    def is_cut_short(self) -> bool:
        """Whether it was brought to an early end by `--hours`."""
        return self.state == "complete" and self.examples < self.phase.config["examples"]

    @cached_property
    def seconds(self) -> float:
        return sum(entry.report.seconds for entry in self.entries)

    @property
    def error(self) -> str:
        return self.entries[-1].report.error if self.entries else ""

    @cached_property
    def score(self) -> float | None:
        """What a complete trial is ranked by."""
        return ranking_score(self.metrics, self.phase.rank_by) if self.state == "complete" else None


def ranked(trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """Complete trials by their score, then the others by how they stood at their last rung."""

    def order(trial: TrialRecord) -> tuple[float, ...]:
        return (
            STATE_ORDER.index(trial.state),
            -(trial.score or 0),
            -trial.metrics.get(PRUNE_BY, 0),
            trial.number,
        )

    return sorted(trials, key=order)


def winner(trials: Iterable[TrialRecord]) -> TrialRecord | None:
    return next((trial for trial in ranked(trials) if trial.state == "complete"), None)


Trials = Mapping[str, Sequence[TrialRecord]]


def winners_key(searched: Trials) -> str:
    return fingerprint([best.key for trials in searched.values() if (best := winner(trials))])[:8]
