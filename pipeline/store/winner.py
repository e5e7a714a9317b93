"""A run's winner: the model that it hands over."""

from dataclasses import replace

import optuna

from pipeline.store.runs import Run
from pipeline.store.study import PhaseStudy, open_storage, read_phases
from pipeline.store.trials import TrialRecord, Trials, winner, winners_key

UNTRAINED = "untrained"
"""The stage that scores a download as it is."""
BEST_INPUT = "input"
"""The name of the trial that holds another run's model for this run."""


def run_winner(run: Run, phases: Trials | None = None) -> TrialRecord | None:
    """The last phase's best trial, or what took its place. None until the last phase has a complete trial.

    A refit or an ensemble takes it where the run kept one, and that trial belongs to none of the run's phases. What
    the run had before its last phase, an untrained reader or an input, takes it unless that phase beat it on dev.
    """
    phases = read_phases(run) if phases is None else phases
    trained = best_trained(run, phases)
    if trained is None:
        return None
    best = final_trial(run, phases) or trained
    for rival in (best_input(run, phases), best_untrained(phases)):
        if rival and rival.phase != trained.phase and not beats_on_dev(best, rival, trained):
            best = rival
    return best


def best_trained(run: Run, phases: Trials) -> TrialRecord | None:
    """The best complete trial of the last phase, whose settings are what the search found."""
    return winner(phases.get(list(run.record.definition.phases)[-1], ()))


def best_untrained(phases: Trials) -> TrialRecord | None:
    return winner(trial for trials in phases.values() for trial in trials if trial.phase.stage == UNTRAINED)


def best_input(run: Run, phases: Trials) -> TrialRecord | None:
    """The best model that the last phase began with, other than an untrained reader."""
    trials = [trial for each in phases.values() for trial in each]
    trials += study.trials.values() if (study := _input_study(run)) else []
    return next((trial for trial in trials if trial.key == run.record.best_input), None)


def is_start(run: Run, trial: TrialRecord) -> bool:
    """Whether the run had this model before its last phase."""
    return trial.phase.stage == UNTRAINED or trial.key == run.record.best_input


def studies_outside_phases(run: Run, phases: Trials) -> list[PhaseStudy]:
    """Those of one trial each: the best input if it is another run's, and the refit or ensemble that was kept."""
    return [study for study in (_input_study(run), final_study(run, phases)) if study]


def trials_outside_phases(run: Run, phases: Trials) -> list[TrialRecord]:
    return [trial for study in studies_outside_phases(run, phases) if (trial := winner(study.trials.values()))]


def _input_study(run: Run) -> PhaseStudy | None:
    name = (run.record.best_input or "").rpartition("/")[0]
    if not name.startswith(f"{BEST_INPUT}-of-"):
        return None
    return PhaseStudy(optuna.load_study(study_name=name, storage=open_storage(run)))


def final_study(run: Run, phases: Trials) -> PhaseStudy | None:
    """That of the refit or the ensemble which was kept, while the trials behind it are still the best."""
    final = run.record.final
    if final.get("winners") != winners_key(phases):
        return None
    return PhaseStudy(optuna.load_study(study_name=final["study"], storage=open_storage(run)))


def final_trial(run: Run, phases: Trials) -> TrialRecord | None:
    study = final_study(run, phases)
    return winner(study.trials.values()) if study else None


def beats_on_dev(trial: TrialRecord, rival: TrialRecord, ranked_like: TrialRecord) -> bool:
    """Whether it scores higher by the metric that ranks the phase of `ranked_like`, or by F1 if either lacks that.

    Only a classifier has an accuracy, so a user who ranks by that has asked for one.
    """
    if not all(ranked_like.phase.rank_by in each.metrics for each in (trial, rival)):
        wants_classifier = ranked_like.phase.rank_by == "accuracy" and "accuracy" in trial.metrics
        return wants_classifier or trial.metrics["f1"] > rival.metrics["f1"]
    ours, theirs = (replace(each, phase=ranked_like.phase).score or 0.0 for each in (trial, rival))
    return ours > theirs


def input_name(trial: TrialRecord) -> str:
    """What the user knows the best input as: a trial of this run, or RUN/TRIAL."""
    return trial.phase.parents["members_1"] if trial.phase.study.startswith(f"{BEST_INPUT}-of-") else trial.name


def winner_note(run: Run, best: TrialRecord) -> str | None:
    """Says what the winner is, where it is not simply the last phase's best trial."""
    final = run.record.final
    if best.phase.stage == UNTRAINED:
        return f"It is {best.config['model']} as it was downloaded, with a no-answer threshold fitted on dev."
    if best.key == run.record.best_input:
        return f"It is {input_name(best)}, which the last phase began with and did not beat on dev."
    if best.phase.study != final.get("study"):
        return None
    if final["kind"] == "refit":
        return (
            f"It has the settings of {final['trials'][0]}, trained again on train and dev together. "
            "Its dev figures and its threshold are that trial's."
        )
    return f"It is an ensemble of {', '.join(final['trials'])}, and takes as long to answer as they do together."
