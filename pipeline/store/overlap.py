"""Counts the questions that a run has learned from, so that they are not taken for held-out ones."""

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from trainables.datasets.dataset import ALL_LABELS
from trainables.datasets.examples import Split
from trainables.datasets.splitting import plain, without_questions_of


def questions_trained_on(run: Run, split: Split, trial: TrialRecord | None = None) -> int:
    """Counts the split's questions whose context the run trained on. It gives 0 if the run's data is gone.

    With `trial`, only what that trial trained on counts.
    """
    known = {plain(context.text) for each in _trained_on(run, trial) for context in each.contexts}
    is_known = [plain(context.text) in known for context in split.contexts]
    return sum(is_known[question.context] for question in split.questions)


def questions_learned(run: Run, split: Split, trial: TrialRecord) -> int:
    """Counts the split's questions that were themselves in the trial's training data."""
    unseen = split
    for learned in _trained_on(run, trial):
        unseen = without_questions_of(learned, unseen)
    return len(split.questions) - len(unseen.questions)


def _trained_on(run: Run, trial: TrialRecord | None) -> list[Split]:
    if not run.has_questions or (trial and trial.phase.is_untrained):
        return []
    return [run.dataset.split(name) for name in (("train", "dev") if has_learned_dev(run, trial) else ("train",))]


def has_learned_dev(run: Run, trial: TrialRecord | None = None) -> bool:
    """Tells whether the trial, or else the run's winner, was trained on dev too, as an average and a refit were."""
    final = run.record.final
    return (
        final is not None and final.kind in ("average", "refit") and (trial is None or trial.phase.study == final.study)
    )


def scored_on(run: Run, trial: TrialRecord) -> str:
    """Names the split that a trial's metrics and saved spans are of. A cross-validated average has all labels."""
    final = run.record.final
    return ALL_LABELS if final and final.kind == "average" and trial.phase.study == final.study else "dev"
