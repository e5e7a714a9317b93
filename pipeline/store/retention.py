"""Decides which trials keep their files, so that a long search does not fill the disk."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, ranked
from trainables.core.storage import remove

INPUT_MARK = "is-an-input"


def keep_as_input(model: Path) -> None:
    """Marks a model that a later phase or another run builds on, so that it stays even once it is beaten."""
    (model.parent / INPUT_MARK).touch()


def tidy(run: Run, study: str, trials: Collection[TrialRecord], best: int) -> None:
    """Deletes the files of a study's finished trials, except for the models that are still needed.

    Those are the `best` leading ones, the inputs of other work, and trial 0's for the verdict. It goes by what is on
    disk, so it also clears what a kill left behind.
    """
    by_name, parent = {str(trial.number): trial for trial in trials}, run.trial_folder(study, 0).path.parent
    on_disk = [by_name[path.name] for path in parent.glob("*") if path.name in by_name]
    for place, trial in enumerate(ranked(each for each in on_disk if each.state != "running")):
        folder = run.trial_folder(study, trial.number)
        stays = trial.state == "complete" and (place < best or not trial.number or (folder.path / INPUT_MARK).exists())
        with suppress(OSError):  # A network disk refuses while a worker has a file open. The next call tries again.
            remove(folder.checkpoint if stays else folder.path)
