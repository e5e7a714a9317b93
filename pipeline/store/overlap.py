"""Which questions a run has learned from, so that they are not taken for held-out ones."""

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from trainables.datasets.examples import Split


def questions_trained_on(run: Run, split: Split, trial: TrialRecord | None = None) -> int:
    """How many of the split's questions are on a context that the run trained on. 0 if the run's data is gone.

    With `trial`, only what that one trained on counts.
    """
    if not run.has_questions or (trial and trial.phase.stage == "untrained"):
        return 0
    names = ("train", "dev") if is_refit(run, trial) else ("train",)
    known = {_plain(context.text) for name in names for context in run.dataset.split(name).contexts}
    is_known = [_plain(context.text) in known for context in split.contexts]
    return sum(is_known[question.context] for question in split.questions)


def is_refit(run: Run, trial: TrialRecord | None = None) -> bool:
    """Whether the trial, or else the run's winner, was trained on dev too."""
    final = run.record.final
    return final.get("kind") == "refit" and (trial is None or trial.phase.study == final["study"])


def _plain(text: str) -> str:
    return "".join(text.lower().split())
