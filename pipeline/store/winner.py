"""How a run's winner is chosen. The winner is the model that the run hands over, and every screen asks here for it.

Test never chooses. It is scored afterwards, and `--confirm` reruns settings afterwards, both for the verdict alone.

1. The best complete trial of the last phase leads. Trials are ranked by the phase's metric: F1, or `f1_area` for
   pretraining, unless the user names another. A tie goes to the better score at the last rung, and then to the earlier
   trial. Except by `f1_area`, a model within a point of always abstaining never outranks one that has learned.
   `trials.rank_key` has this order.
2. A finalist takes the lead if the run has kept one, until any phase gets a new best trial. engine/driver.py makes it:
   - On small data, where the stage and the time allow it, the leader's settings are cross-validated, and the models are
     averaged. The average is kept if every fold trained. Its figures are of held-out answers to all of train and dev.
   - Otherwise, with `--refit`, the leader's settings are trained again on train and dev together. The refit is kept
     if it saw at least as many examples as the leader's weights had. It has the leader's dev figures.
   - Otherwise, where F1 ranks the trials and the stage allows it, the weights of the trials that are about as good as
     the leader are averaged. This soup is kept if its dev F1 is over halfway from their mean to the leader's.
   - Otherwise, where F1 ranks the trials, an ensemble of the best two or three is tried. It is kept if its dev F1 is
     above the leader's, `--hours` leaves time to score it and, except after a race, the 95% interval of its
     cross-validated gain on dev lies above zero. Once kept, it stays for as long as its members are the best.
3. A model that the run began its last phase with takes the lead, unless the leader beats it on dev by the phase's
   metric. First comes the input with the best F1, such as a classifier's solver, and then the best untrained reader. So
   a search hands over no less than it began with, except that ranking by `accuracy` asks for the classifier.
   An average meets them on all of train and dev.

A run whose last phase trades F1 for speed goes by `front.py` instead.
"""

from dataclasses import dataclass, fields, replace
from typing import Literal

import optuna

from pipeline.store.front import best_for_its_speed
from pipeline.store.runs import Run
from pipeline.store.study import PhaseStudy, open_storage, read_phases
from pipeline.store.trials import Entry, TrialRecord, Trials, best_complete, ranked, winners_key
from pipeline.store.verdict import FinalistKind, Verdict
from trainables.core.reports import Report, is_collapsed

BEST_INPUT = "input"
"""The name of the one-trial phase that holds another run's model for this run."""

FOLD = "fold"
"""The name of the phase whose trials cross-validate the winning settings."""

WinnerKind = Literal["trial", FinalistKind, "input", "untrained"]


@dataclass(frozen=True, kw_only=True)
class Winner(TrialRecord):
    """The trial whose model a run hands over, with the way in which it came to win.

    It is a copy that never equals the study's own record of that trial, so compare the two by `key`.
    """

    kind: WinnerKind
    made_from: list[str]
    """For an average, a refit, a soup or an ensemble, the names of the trials behind it."""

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
    if trained.phase.trades_for_speed:
        return as_winner(run, best_for_its_speed(phases, trained))
    leader = final_trial(run, phases) or trained
    return as_winner(run, start_that_wins(run, phases, leader) or leader)


def start_that_wins(run: Run, phases: Trials, leader: TrialRecord) -> TrialRecord | None:
    """Returns the input or the untrained reader that takes the lead from this trial in step 3, if either does."""
    trained, best = best_trained(run, phases) or leader, leader
    for start in (best_input(run, phases), best_untrained(phases)):
        # Where the last phase itself scores untrained readers, they have been ranked already.
        if start and start.phase != trained.phase and not beats_on_dev(best, rescored(run, start, best), trained):
            best = start
    return None if best is leader else best


def rescored(run: Run, start: TrialRecord, leader: TrialRecord) -> TrialRecord:
    """Returns a model that the run began with, with its metrics on the questions that the leader's are of."""
    final = run.record.final
    if not (final and final.study == leader.phase.study and start.key in final.rivals):
        return start
    again = Entry(start.entries[-1].time, Report("complete", start.examples, final.rivals[start.key]))
    return replace(start, entries=(*start.entries, again))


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
    return best_complete(phases.get(list(run.record.definition.phases)[-1], ()))


def final_trial(run: Run, phases: Trials) -> TrialRecord | None:
    """Returns the finalist that was kept, while the trials behind it are still the best."""
    study = final_study(run, phases)
    return best_complete(study.trials.values()) if study else None


def best_input(run: Run, phases: Trials) -> TrialRecord | None:
    """Returns the best model that the last phase began with, other than an untrained reader."""
    trials = [trial for each in phases.values() for trial in each]
    trials += study.trials.values() if (study := _input_study(run)) else []
    return next((trial for trial in trials if trial.key == run.record.best_input), None)


def best_untrained(phases: Trials) -> TrialRecord | None:
    """Returns the best of the downloaded readers that the run scored as they were."""
    return best_complete(trial for trials in phases.values() for trial in trials if trial.phase.is_untrained)


def beats_on_dev(trial: TrialRecord, rival: TrialRecord, ranked_like: TrialRecord) -> bool:
    """Says whether a trial scores higher by the metric that ranks `ranked_like`, or by F1 if either lacks that.

    Only a classifier has an accuracy, so a user who ranks by that has asked for one.
    """
    if not all(ranked_like.phase.rank_by in each.metrics for each in (trial, rival)):
        wants_classifier = ranked_like.phase.rank_by == "accuracy" and "accuracy" in trial.metrics
        return wants_classifier or trial.metrics["f1"] > rival.metrics["f1"]
    if not ranked_like.phase.is_ranked_by_f1 and is_collapsed(trial.metrics) != is_collapsed(rival.metrics):
        return is_collapsed(rival.metrics)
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
    """Returns the studies of the best input if it is another run's, of the folds and of the finalist."""
    return [study for study in (_input_study(run), _folds_study(run, phases), final_study(run, phases)) if study]


def trials_outside_phases(run: Run, phases: Trials) -> list[TrialRecord]:
    """Returns the best input if it is another run's, and the finalist."""
    studies = filter(None, (_input_study(run), final_study(run, phases)))
    return [trial for study in studies if (trial := best_complete(study.trials.values()))]


def fold_trials(run: Run, phases: Trials) -> list[TrialRecord]:
    """Returns the trials that cross-validate the present winning settings, best first."""
    study = _folds_study(run, phases)
    return ranked(study.trials.values()) if study else []


def final_study(run: Run, phases: Trials) -> PhaseStudy | None:
    """Returns the study of the finalist that still counts."""
    final = run.record.final
    return _open(run, final.study) if final and final.winners == winners_key(phases) else None


def _folds_study(run: Run, phases: Trials) -> PhaseStudy | None:
    folds = run.record.folds
    return _open(run, folds.study) if folds and folds.winners == winners_key(phases) else None


def _input_study(run: Run) -> PhaseStudy | None:
    name = (run.record.best_input or "").rpartition("/")[0]
    return _open(run, name) if name.startswith(f"{BEST_INPUT}-of-") else None


def _open(run: Run, study: str) -> PhaseStudy:
    return PhaseStudy(optuna.load_study(study_name=study, storage=open_storage(run)))
