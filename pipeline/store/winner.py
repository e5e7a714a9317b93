"""A run's winner: the model that it hands over."""

from dataclasses import replace

import optuna

from pipeline.store.runs import Run
from pipeline.store.study import PhaseStudy, open_storage, read_phases
from pipeline.store.trials import TrialRecord, Trials, winner, winners_key

UNTRAINED = "untrained"
"""The stage that scores a download as it is."""


def run_winner(run: Run, phases: Trials | None = None) -> TrialRecord | None:
    """The last phase's best trial, or what took its place. None until the last phase has a complete trial.

    An untrained reader takes it where training did not beat that on dev. A refit or an ensemble takes it where the run
    kept one, and that trial belongs to none of the run's phases.
    """
    phases = read_phases(run) if phases is None else phases
    trained = best_trained(run, phases)
    if trained is None:
        return None
    best, untrained = final_trial(run, phases) or trained, best_untrained(phases)
    if untrained and trained.phase.stage != UNTRAINED and not beats_on_dev(best, untrained, trained):
        return untrained
    return best


def best_trained(run: Run, phases: Trials) -> TrialRecord | None:
    """The best complete trial of the last phase, whose settings are what the search found."""
    return winner(phases.get(list(run.record.definition.phases)[-1], ()))


def best_untrained(phases: Trials) -> TrialRecord | None:
    return winner(trial for trials in phases.values() for trial in trials if trial.phase.stage == UNTRAINED)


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
    """Whether it scores higher by the metric that ranks the phase of `ranked_like`, or by F1 if either lacks that."""
    if not all(ranked_like.phase.rank_by in each.metrics for each in (trial, rival)):
        return trial.metrics["f1"] > rival.metrics["f1"]
    ours, theirs = (replace(each, phase=ranked_like.phase).score or 0.0 for each in (trial, rival))
    return ours > theirs


def winner_note(run: Run, best: TrialRecord) -> str | None:
    """Says what the winner is, where it is not simply the last phase's best trial."""
    final = run.record.final
    if best.phase.stage == UNTRAINED:
        return f"It is {best.config['model']} as it was downloaded, with a no-answer threshold fitted on dev."
    if best.phase.study != final.get("study"):
        return None
    if final["kind"] == "refit":
        return (
            f"It has the settings of {final['trials'][0]}, trained again on train and dev together. "
            "Its dev figures and its threshold are that trial's."
        )
    return f"It is an ensemble of {', '.join(final['trials'])}, and takes as long to answer as they do together."
