"""Which trials keep their files, so that a long search does not fill the disk."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, ranked
from trainables.core.storage import remove

INPUT_MARK = "is-an-input"


def keep_as_input(model: Path) -> None:
    """A later phase or another run builds on it, so it stays even once it is beaten."""
    (model.parent / INPUT_MARK).touch()


def tidy(run: Run, study: str, trials: Collection[TrialRecord], best: int) -> None:
    """Trial 0 stays for the verdict. This goes by what is on disk, so it also clears what a kill left behind."""
    by_name, parent = {str(trial.number): trial for trial in trials}, run.trial_folder(study, 0).path.parent
    on_disk = [by_name[path.name] for path in parent.glob("*") if path.name in by_name]
    for place, trial in enumerate(ranked(each for each in on_disk if each.state != "running")):
        folder = run.trial_folder(study, trial.number)
        stays = trial.state == "complete" and (place < best or not trial.number or (folder.path / INPUT_MARK).exists())
        with suppress(OSError):  # a network disk refuses while a worker has a file open; the next call gets it
            remove(folder.checkpoint if stays else folder.path)
