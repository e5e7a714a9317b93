"""A run's phases and their trials, which all sections of the page start from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.report.charts import Key
from pipeline.report.panels import evenly_chosen
from pipeline.store.runs import Run
from pipeline.store.trials import STATE_ORDER, TrialRecord, winner, winners_key
from pipeline.store.winner import run_winner, trials_outside_phases
from search_spaces.schema import Dimension

MOST_TRIALS_DRAWN = 120
ROLES = ("winner", "default", *STATE_ORDER)


@dataclass(frozen=True)
class PhaseResults:
    name: str
    stage: str
    space: Mapping[str, Dimension]
    trials: Sequence[TrialRecord]
    """Best first. Empty until the phase begins."""

    @cached_property
    def best(self) -> TrialRecord | None:
        return winner(self.trials)

    @cached_property
    def default(self) -> TrialRecord | None:
        return next((trial for trial in self.trials if trial.number == 0), None)

    def role(self, trial: TrialRecord) -> str:
        """What gives a trial its colour."""
        return "winner" if trial is self.best else "default" if trial.number == 0 else trial.state

    def legend(self, trials: Sequence[TrialRecord], shape: str = "line") -> list[Key]:
        labels = {"winner": f"best: trial {self.best.number}" if self.best else "", "default": "defaults: trial 0"}
        labels["running"] = "running or paused" if any(trial.is_paused for trial in trials) else "running"
        present = set(map(self.role, trials))
        return [Key(labels.get(role, role), role, shape) for role in ROLES if role in present]

    def drawn(self, trials: Sequence[TrialRecord]) -> tuple[list[TrialRecord], str]:
        """As many of these as a chart can bear, the most telling last, and a note if that leaves some out."""
        kept = {0, *(trial.number for trial in evenly_chosen(trials, MOST_TRIALS_DRAWN))}
        chosen = [trial for trial in reversed(trials) if trial.number in kept]
        chosen.sort(key=lambda trial: -ROLES.index(self.role(trial)))
        note = f" Drawn: {len(chosen)} of {len(trials):,} trials, evenly from best to worst."
        return chosen, note if len(chosen) < len(trials) else ""


@dataclass(frozen=True)
class RunResults:
    run: Run
    phases: Sequence[PhaseResults]
    best: TrialRecord | None
    """The run's winner. It may be of an earlier phase than the last, or of none."""
    outside_phases: Sequence[TrialRecord]
    """The best input from another run, and the refit or the ensemble that was kept after the last phase."""

    @classmethod
    def of(cls, run: Run, trials: Mapping[str, Sequence[TrialRecord]]) -> "RunResults":
        defined = run.record.definition.phases
        phases = [PhaseResults(name, each.stage, each.space, trials.get(name, [])) for name, each in defined.items()]
        return cls(run, phases, run_winner(run, trials), trials_outside_phases(run, trials))

    @property
    def with_final(self) -> list[PhaseResults]:
        others = (PhaseResults(each.phase.name, each.phase.stage, {}, [each]) for each in self.outside_phases)
        return [*self.phases, *others]

    @property
    def trials(self) -> list[TrialRecord]:
        return [trial for phase in self.with_final for trial in phase.trials]

    @property
    def is_finished(self) -> bool:
        """Not by the driver's lock, which is still held when a search makes its own report.

        The stored verdict of a run that is being extended may be about winners that have since been beaten.
        """
        if self.best is None or any(trial.state == "running" for trial in self.trials):
            return False
        return self.run.record.verdict.get("winners") == winners_key({p.name: p.trials for p in self.phases})
