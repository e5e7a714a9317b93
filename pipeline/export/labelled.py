"""Reads the labelled questions that `export --data` names, and leaves out those that a model has learned."""

from dataclasses import dataclass, replace
from numbers import Integral

from pipeline.formatting import counted
from pipeline.notices import notify, warn
from pipeline.store.overlap import learned_by, questions_on_contexts_of
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from trainables.core.errors import InputError, printable
from trainables.datasets.examples import Split, describe_notes
from trainables.datasets.options import ReadOptions
from trainables.datasets.sources import find_source
from trainables.datasets.splitting import named_by_article, without_questions_of

FEWEST_QUESTIONS = 20
"""The fewest questions whose fit may replace a run's own."""


@dataclass(frozen=True)
class Labelled:
    """The labelled questions that an export is to be fitted on."""

    name: str
    whole: Split
    max_questions: int | None = None
    learned: int = 0
    """How many questions were left out, because the model had learned them."""
    on_learned_contexts: int = 0
    """How many of those that are used ask something new of a context that it trained on."""
    unchecked: tuple[str, ...] = ()
    """The models behind it whose training questions are gone, and so could not be left out."""

    @property
    def split(self) -> Split:
        """The questions that are used."""
        return self.whole.cut(self.max_questions)


def read_labelled(data: str, reading: ReadOptions, max_questions: int | None = None) -> Labelled:
    """Reads the dev split of the data. A single file is used whole, as nothing trains on it."""
    if max_questions is not None and not (isinstance(max_questions, Integral) and max_questions >= 1):
        raise InputError(f"max_questions is {max_questions!r:.60}. Give a whole number of at least 1.")
    dev = find_source(data, reading).read_one("dev" if reading.shares else None)
    if dev is None or not _has_answers(dev):
        raise InputError(f"{printable(data)}: no dev question has an answer, so nothing can be fitted on it.")
    for note in describe_notes(dev.counts()):
        (warn if note.startswith("warning: ") else notify)(note.removeprefix("warning: "))
    return Labelled(data, named_by_article({"dev": dev})["dev"], max_questions)


def without_learned(data: Labelled, run: Run, trial: TrialRecord) -> Labelled:
    """Returns the data without the questions that the trial, or a model behind it, trained on.

    Raises InputError if too few are left, or if the run can no longer tell which they are.
    """
    learned, name = learned_by(run, trial), printable(data.name)
    if not run.has_questions and learned.unknown:
        raise InputError(
            f"run '{run.name}' has lost its questions, so those that it trained on cannot be kept out of {name}. "
            "Repeat the run's command to get them back, or export it without --data."
        )
    unseen = data.whole
    for split in learned.splits:
        unseen = without_questions_of(split, unseen)
    dropped = len(data.whole.questions) - len(unseen.questions)
    data = replace(data, whole=unseen, learned=dropped, unchecked=tuple(learned.unknown))
    used = data.split
    if len(used.questions) < FEWEST_QUESTIONS or not _has_answers(used):
        others = f", beside {dropped:,} that {trial.name} trained on" if dropped else ""
        raise InputError(
            f"{name} gives {counted(len(used.questions), 'question')} to fit on{others}. It takes at least "
            f"{FEWEST_QUESTIONS}, and some with an answer. Label more, or export without --data."
        )
    if dropped:
        notify(f"{trial.name} trained on {counted(dropped, 'question')} of {name}, which the fit leaves out.")
    for model in learned.unknown:
        warn(f"{trial.name} builds on {printable(model)}, whose questions are gone. {name} must hold none of them.")
    if known := questions_on_contexts_of(learned.splits, used):
        notify(f"note: it trained on the contexts of {counted(known, 'question')} here, so may do worse on new texts.")
    return replace(data, on_learned_contexts=known)


def _has_answers(split: Split) -> bool:
    return any(question.answers for question in split.questions)
