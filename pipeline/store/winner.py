"""How a run's winner is chosen. The winner is the model that the run hands over, and every screen asks here for it.

Only dev chooses. Test is scored afterwards, for the verdict.

1. The best complete trial of the last phase leads. Trials are ranked by the phase's metric, which is F1 unless the
   user names another, and a tie goes to the earlier trial. A model that does no better than always abstaining never
   outranks one that has learned. `trials.rank_key` has this order.
2. A finalist takes its place if the driver kept one, for as long as the trials that it was made from are the best. A
   refit (`--refit`) is kept if it trained in full. Without one, an ensemble of the best two or three trials is kept if
   its cross-validated gain on dev is real.
3. What the run had before its last phase takes the lead unless the leader beats it on dev: first the best input, such
   as a classifier's solver, and then the best untrained reader. So a search never hands over less than it began with.
"""

from dataclasses import dataclass, fields, replace
from typing import Literal

import optuna

from pipeline.store.runs import Run
from pipeline.store.study import PhaseStudy, open_storage, read_phases
from pipeline.store.trials import TrialRecord, Trials, winner, winners_key
from pipeline.store.verdict import Verdict

BEST_INPUT = "input"
"""The name of the one-trial phase that holds another run's model for this run."""

WinnerKind = Literal["trial", "refit", "ensemble", "input", "untrained"]


@dataclass(frozen=True, kw_only=True)
class Winner(TrialRecord):
    """The trial whose model a run hands over, with the way in which it came to win.

    It is a copy that never equals the study's own record of that trial, so compare the two by `key`.
    """

    kind: WinnerKind
    made_from: list[str]
    """For a refit or an ensemble, the names of the trials behind it."""

    @property
    def is_start(self) -> bool:
        """Whether the run had this model before its last phase, which then gained nothing."""
        return self.kind in ("input", "untrained")


def run_winner(run: Run, phases: Trials | None = None) -> Winner | None:
    """Chooses the winner by the three steps above. Returns None until the last phase has a complete trial."""
    phases = read_phases(run) if phases is None else phases
    trained = best_trained(run, phases)
    if trained is None:
        return None
    leader = final_trial(run, phases) or trained
    for start in (best_input(run, phases), best_untrained(phases)):
        if start and start.phase != trained.phase and not beats_on_dev(leader, start, trained):
            leader = start
    return as_winner(run, leader)


def as_winner(run: Run, trial: TrialRecord) -> Winner:
    """Returns a trial of this run with its kind."""
    final, made_from = run.record.final, list[str]()
    kind: WinnerKind = "trial"
    if trial.phase.is_untrained:
        kind = "untrained"
    elif trial.key == run.record.best_input:
        kind = "input"
    elif final and trial.phase.study == final.study:
        kind, made_from = final.kind, final.trials
    same = {field.name: getattr(trial, field.name) for field in fields(TrialRecord)}
    return Winner(**same, kind=kind, made_from=made_from)


def best_trained(run: Run, phases: Trials) -> TrialRecord | None:
    """Returns the best complete trial of the last phase, whose settings are what the search found."""
    return winner(phases.get(list(run.record.definition.phases)[-1], ()))


def final_trial(run: Run, phases: Trials) -> TrialRecord | None:
    """Returns the refit or the ensemble that was kept, while the trials behind it are still the best."""
    study = final_study(run, phases)
    return winner(study.trials.values()) if study else None


def best_input(run: Run, phases: Trials) -> TrialRecord | None:
    """Returns the best model that the last phase began with, other than an untrained reader."""
    trials = [trial for each in phases.values() for trial in each]
    trials += study.trials.values() if (study := _input_study(run)) else []
    return next((trial for trial in trials if trial.key == run.record.best_input), None)


def best_untrained(phases: Trials) -> TrialRecord | None:
    """Returns the best of the downloaded readers that the run scored as they were."""
    return winner(trial for trials in phases.values() for trial in trials if trial.phase.is_untrained)


def beats_on_dev(trial: TrialRecord, rival: TrialRecord, ranked_like: TrialRecord) -> bool:
    """Says whether a trial scores higher by the metric that ranks `ranked_like`, or by F1 if either lacks that.

    Only a classifier has an accuracy, so a user who ranks by that has asked for one.
    """
    if not all(ranked_like.phase.rank_by in each.metrics for each in (trial, rival)):
        wants_classifier = ranked_like.phase.rank_by == "accuracy" and "accuracy" in trial.metrics
        return wants_classifier or trial.metrics["f1"] > rival.metrics["f1"]
    ours, theirs = (replace(each, phase=ranked_like.phase).score or 0.0 for each in (trial, rival))
    return ours > theirs


def current_verdict(run: Run, phases: Trials) -> Verdict | None:
    """Returns the stored verdict, unless a trial is running or the trials that it judged have since been beaten."""
    verdict = run.record.verdict
    is_running = any(trial.state == "running" for trials in phases.values() for trial in trials)
    return verdict if verdict and not is_running and verdict.winners == winners_key(phases) else None


def input_name(trial: TrialRecord) -> str:
    """Returns what the user knows the best input as: a trial of this run, or RUN/TRIAL."""
    return trial.phase.parents["members_1"] if trial.phase.study.startswith(f"{BEST_INPUT}-of-") else trial.name


def studies_outside_phases(run: Run, phases: Trials) -> list[PhaseStudy]:
    """Returns the studies of one trial each: the best input if it is another run's, and the finalist."""
    return [study for study in (_input_study(run), final_study(run, phases)) if study]


def trials_outside_phases(run: Run, phases: Trials) -> list[TrialRecord]:
    """Returns the complete trials of the studies that belong to no phase."""
    return [trial for study in studies_outside_phases(run, phases) if (trial := winner(study.trials.values()))]


def final_study(run: Run, phases: Trials) -> PhaseStudy | None:
    """Returns the study of the finalist that still counts."""
    final = run.record.final
    return _open(run, final.study) if final and final.winners == winners_key(phases) else None


def _input_study(run: Run) -> PhaseStudy | None:
    name = (run.record.best_input or "").rpartition("/")[0]
    return _open(run, name) if name.startswith(f"{BEST_INPUT}-of-") else None


def _open(run: Run, study: str) -> PhaseStudy:
    return PhaseStudy(optuna.load_study(study_name=study, storage=open_storage(run)))
