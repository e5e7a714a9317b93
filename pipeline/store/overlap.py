"""Finds the questions that a run has learned from, so that they are not taken for held-out ones."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, best_complete
from search_spaces.schema import Origin
from trainables.core.errors import InputError
from trainables.core.files import user_path
from trainables.core.stage import BUILT_IN, find_stage
from trainables.core.storage import read_record
from trainables.core.upgrades import EXPORT_FORMAT
from trainables.datasets.dataset import ALL_LABELS
from trainables.datasets.examples import Split
from trainables.datasets.splitting import plain, without_questions_of
from trainables.inference.model_folders import MANIFEST

WRAPPING_STAGES = ("ensemble", "teacher")
"""The stages whose model has learned only what the models that it was given have."""

StoredTrial = tuple[Run, TrialRecord]


class Learned(NamedTuple):
    """The questions that a model, and every model that it was made from, trained on."""

    splits: list[Split]
    unknown: list[str]
    """The names of the models whose questions, or whose runs, are gone."""


def questions_trained_on(run: Run, split: Split, trial: TrialRecord | None = None) -> int:
    """Counts the split's questions whose context the run trained on. It gives 0 if the run's data is gone.

    With `trial`, only what that trial trained on counts.
    """
    return questions_on_contexts_of(_trained_on(run, trial), split)


def questions_on_contexts_of(others: Iterable[Split], split: Split) -> int:
    """Counts the split's questions whose context one of the other splits has too."""
    known = {plain(context.text) for each in others for context in each.contexts}
    is_known = [plain(context.text) in known for context in split.contexts]
    return sum(is_known[question.context] for question in split.questions)


def questions_learned(run: Run, split: Split, trial: TrialRecord) -> int:
    """Counts the split's questions that were themselves in the trial's training data."""
    unseen = split
    for learned in _trained_on(run, trial):
        unseen = without_questions_of(learned, unseen)
    return len(split.questions) - len(unseen.questions)


def _trained_on(run: Run, trial: TrialRecord | None) -> list[Split]:
    return [run.dataset.split(name) for name in _training_splits(run, trial)] if run.has_questions else []


def _training_splits(run: Run, trial: TrialRecord | None) -> tuple[str, ...]:
    if trial and trial.phase.is_untrained:
        return ()
    return ("train", "dev") if has_learned_dev(run, trial) else ("train",)


def learned_by(run: Run, trial: TrialRecord) -> Learned:
    """Gathers what a trial trained on, and what its inputs, its start and its teacher did, in any run of the home."""
    splits: dict[tuple[str, str], Split] = {}
    unknown, waiting, seen = list[str](), [(run, trial)], set[tuple[str, str]]()
    while waiting:
        owner, each = waiting.pop()
        if (owner.name, each.key) in seen:
            continue
        seen.add((owner.name, each.key))
        for name in () if each.phase.stage in WRAPPING_STAGES else _training_splits(owner, each):
            if not owner.has_questions:
                unknown.append(f"{owner.name}/{each.name}")
            elif (key := (owner.record.definition.data, name)) not in splits:
                splits[key] = owner.dataset.split(name)
        for name, source in _sources(owner, each):
            if source:
                waiting.append(source)
            else:
                unknown.append(name)
    return Learned(list(splits.values()), list(dict.fromkeys(unknown)))


def _sources(run: Run, trial: TrialRecord) -> Iterator[tuple[str, StoredTrial | None]]:
    """Yields the name of each model of Spantune's that a trial was made from, with its trial if that can be found."""
    for name in trial.phase.parents.values():
        yield name, find_parent(run, trial, name)
    for key in find_stage(trial.phase.stage).resources if trial.phase.stage in BUILT_IN else ():
        if not isinstance(value := trial.config.get(key), str):
            continue
        if value.startswith("run:"):
            yield value, find_start(run, Origin.parse(value))
        elif (manifest := user_path(value) / MANIFEST).is_file():
            facts = read_record(manifest, EXPORT_FORMAT)
            if "trial" in facts:
                found = find_parent(run, trial, f"{facts['run']}/{facts['trial']}")
                is_same_run = found and found[0].record.definition.data == facts["data"]["fingerprint"]
                yield value, found if is_same_run else None


def find_start(run: Run, origin: Origin) -> StoredTrial | None:
    """Finds the trial of another run that this run names as a start. Returns None if it is gone."""
    from pipeline.store.study import read_phases  # These import Optuna, and input errors must be quick.
    from pipeline.store.winner import run_winner

    with suppress(InputError):
        if other := run.home.open_run(str(origin.run)):
            trial = best_complete(read_phases(other).get(origin.phase, ())) if origin.phase else run_winner(other)
            return (other, trial) if trial else None
    return None


def find_parent(run: Run, child: TrialRecord, name: str) -> StoredTrial | None:
    """Finds the trial that `child` knows as TRIAL or RUN/TRIAL. Returns None if it is gone."""
    from pipeline.store.study import read_phases  # These import Optuna, and input errors must be quick.
    from pipeline.store.winner import fold_trials, trials_outside_phases

    other_run, _, trial_name = name.rpartition("/")
    with suppress(InputError):
        if owner := run.home.open_run(other_run) if other_run else run:
            phases = read_phases(owner)
            for trials in (*phases.values(), fold_trials(owner, phases), trials_outside_phases(owner, phases)):
                for trial in trials:
                    # Another run may have been started afresh since, and then the name is a later trial's.
                    if trial.name == trial_name and (owner is run or trial.started < child.started):
                        return owner, trial
    return None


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
