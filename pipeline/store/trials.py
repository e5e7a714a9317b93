"""What is known of a trial, and the order of a leaderboard."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from trainables.core.checksums import fingerprint
from trainables.core.reports import PRUNE_BY, THRESHOLD_METRICS, Report, is_collapsed, ranking_score
from trainables.core.stage import BUILT_IN, find_stage

State = Literal["complete", "running", "pruned", "diverged", "failed"]
STATE_ORDER: tuple[State, ...] = ("complete", "running", "pruned", "diverged", "failed")
SEEDS_APART = 1000
"""The step between the seeds of trials. It leaves the seeds just above the run's to the folds and the reruns."""


class Entry(NamedTuple):
    """A report, with the time at which the study took it in."""

    time: float
    report: Report


@dataclass(frozen=True)
class PhaseInfo:
    """What a study's trials have in common."""

    name: str
    study: str
    stage: str
    rank_by: str
    config: dict[str, Any]
    searched: list[str]
    parents: dict[str, str]
    minimizes: bool = False
    rungs: list[int] | None = None
    """The examples at each rung. None if they were not stored, and follow from the phase's settings."""
    promotes: bool = False
    """Whether the trials can pause at rungs."""
    fills_time: bool = False
    """Whether the trials train until the phase's time ends, so that `examples` is only their limit."""
    varies_seed: bool = False
    """Whether each trial has a seed of its own. Models that differ more make a better average."""

    @property
    def is_untrained(self) -> bool:
        """Whether the trials only score downloads. A user's own stage is not asked, as it may not be at hand."""
        return self.stage in BUILT_IN and find_stage(self.stage).is_untrained

    @property
    def trades_for_speed(self) -> bool:
        """Whether the trials give up F1 for speed."""
        return self.stage in BUILT_IN and find_stage(self.stage).trades_for_speed

    @property
    def ends_with_its_time(self) -> bool:
        """Whether `examples` is only a limit: the trials race, or a teacher labels, until the phase's time ends."""
        return self.fills_time or (self.stage in BUILT_IN and find_stage(self.stage).works_until_deadline)

    @property
    def is_ranked_by_f1(self) -> bool:
        """Whether F1 or its area ranks the trials, as it does unless the user names another metric."""
        return self.rank_by in ("f1", "f1_area") and not self.minimizes

    def prune_by(self, metrics: Mapping[str, float]) -> str:
        """Returns the name of the metric that is compared at a rung."""
        return self.rank_by if self.rank_by in metrics and self.rank_by not in THRESHOLD_METRICS else PRUNE_BY

    def rung_score(self, metrics: Mapping[str, float]) -> float:
        """Returns what a rung compares, from the metrics reported there. Higher is better."""
        name = self.prune_by(metrics)
        return -metrics[name] if self.minimizes and name == self.rank_by else metrics[name]

    def final_score(self, metrics: Mapping[str, float]) -> float:
        """Returns what ranks a complete trial, from its last metrics. Higher is better."""
        if self.is_ranked_by_f1:
            return ranking_score(metrics, "f1" if self.rank_by == "f1" else "f1_area")
        return -metrics[self.rank_by] if self.minimizes else metrics[self.rank_by]


@dataclass(frozen=True)
class TrialRecord:
    """One trial as its study has it: its settings, its state and every report."""

    phase: PhaseInfo
    number: int
    state: State
    params: dict[str, Any]
    """The searched settings that have an effect in this trial."""
    started: float
    entries: tuple[Entry, ...] = ()
    mlflow_run_id: str | None = None
    is_paused: bool = field(default=False, kw_only=True)
    """Whether a running trial waits at a rung, without a worker."""

    @property
    def key(self) -> str:
        """What identifies the trial within its run: its study and its number."""
        return f"{self.phase.study}/{self.number}"

    @property
    def name(self) -> str:
        """What screens call the trial, as in `finetune-3`."""
        return f"{self.phase.name}-{self.number}"

    @property
    def config(self) -> dict[str, Any]:
        """All the trial's settings, searched or not."""
        return self.phase.config | self.params

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The latest value of each metric."""
        return {name: value for entry in self.entries for name, value in entry.report.metrics.items()}

    @cached_property
    def examples(self) -> int:
        """How many examples the trial has trained on."""
        return max((entry.report.examples for entry in self.entries), default=0)

    @property
    def length(self) -> int:
        """How many examples the trial was meant to train on."""
        return max(1, round(self.phase.config["examples"] * self.config.get("examples_share", 1)))

    def seed(self, run_seed: int) -> int:
        """Returns the seed that the trial trains with. Trial 0 always has the run's."""
        return run_seed + SEEDS_APART * self.number * self.phase.varies_seed

    @property
    def is_cut_short(self) -> bool:
        """Whether `--hours` brought the trial to an early end that was not planned."""
        return self.state == "complete" and self.examples < self.length and not self.phase.ends_with_its_time

    @cached_property
    def seconds(self) -> float:
        """The time that the trial has spent on workers."""
        return sum(entry.report.seconds for entry in self.entries)

    @property
    def device(self) -> str:
        """Every device that the trial computed on, as it can move to another node. Empty if none was recorded."""
        named = [entry.report.device for entry in self.entries if entry.report.device]
        # The report of an error has no precision, nor has one that an older release's checkpoint repeats.
        return "; ".join(dict.fromkeys([device for device in named if ", " in device] or named))

    @property
    def error(self) -> str:
        """Why the trial failed or diverged, or an empty text."""
        return self.entries[-1].report.error if self.entries else ""

    @cached_property
    def score(self) -> float | None:
        """What a complete trial is ranked by. Higher is better, so a metric that is minimised is negated."""
        return self.phase.final_score(self.metrics) if self.state == "complete" else None

    @cached_property
    def rung_score(self) -> float | None:
        """The latest value of what rungs compare. Higher is better."""
        return self.phase.rung_score(self.metrics) if PRUNE_BY in self.metrics else None

    @cached_property
    def rung_entries(self) -> list[Entry]:
        """The trial's reports at the rungs that it has reached."""
        return [entry for entry in self.entries if entry.report.kind == "rung"]

    @cached_property
    def rung_scores(self) -> dict[int, float]:
        """The trial's score at each rung, by the examples at which that lies."""
        return {report.examples: self.phase.rung_score(report.metrics) for _, report in self.rung_entries}

    @cached_property
    def seconds_at(self) -> dict[int, float]:
        """The seconds that the trial had taken by each report, by the report's examples."""
        reports = [entry.report for entry in self.entries]
        return dict(zip((r.examples for r in reports), accumulate(r.seconds for r in reports), strict=True))


Trials = Mapping[str, Sequence[TrialRecord]]
"""The trials of each phase, by the phase's name."""


def rank_key(trial: TrialRecord) -> tuple[float, ...]:
    """Returns what the leaderboard sorts a trial by, lowest first."""
    # By another metric, such as AvNA or latency, a model that only abstains could beat one that learns.
    is_useless = trial.state == "complete" and not trial.phase.is_ranked_by_f1 and is_collapsed(trial.metrics)
    rungs_passed = len(trial.rung_scores) if trial.phase.promotes and trial.state != "complete" else 0
    return (
        STATE_ORDER.index(trial.state),
        is_useless,
        -(trial.score or 0),
        trial.rung_score is None,
        -rungs_passed,
        -(trial.rung_score or 0),
        trial.number,
    )


def ranked(trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """Returns the complete trials by their score, and then the others by how they stood at their last rung."""
    return sorted(trials, key=rank_key)


def best_complete(trials: Iterable[TrialRecord]) -> TrialRecord | None:
    """Returns the best complete trial, if there is one."""
    return next((trial for trial in ranked(trials) if trial.state == "complete"), None)


def are_all_too_slow(trials: Collection[TrialRecord]) -> bool:
    """Tells whether there are trials, and the latency budget has ended every one."""
    return bool(trials) and all(trial.entries and trial.entries[-1].report.kind == "too_slow" for trial in trials)


def winners_key(searched: Trials) -> str:
    """Returns a key of the phases' best trials, which changes when any of them is beaten."""
    return fingerprint([best.key for trials in searched.values() if (best := best_complete(trials))])[:8]
