"""Frees disk space in a storage: the files of beaten trials, and the cached folders that no run needs."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from pipeline.notices import notify
from pipeline.store.front import pareto_front
from pipeline.store.locks import lock_exclusive, lock_shared
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord, ranked
from trainables.core.cache import lock_of
from trainables.core.storage import draft_of, remove
from trainables.models.pretrained import HEADLESS_PREFIX, PINNED

INPUT_MARK = "is-an-input"

ENTRY = re.compile(r"\.?([a-z][a-z_-]*-[0-9a-f]{16}(?:-[0-9a-f]{40})?)(?:\.lock|\.draft)?")
"""Matches a cached folder, its lock or its draft. Anything else in a cache is the user's."""
USES = ".uses"
"""The subfolder of a run's trials folder that holds an empty file for each cached folder that the run has used."""
WITHOUT_DATA = ("vectors-", "stages-")
"""The prefixes of cached folders that hold nothing from a run's questions. Any other may, but for a hub download."""


def keep_as_input(model: Path) -> None:
    """Marks a model that a later phase or another run builds on, so that it stays even once it is beaten."""
    (model.parent / INPUT_MARK).touch()


def delete_unneeded_trials(run: Run, study: str, trials: Collection[TrialRecord], best: int) -> None:
    """Deletes the files of a study's finished trials, except for the models that are still needed.

    Those are the `best` leading ones, the inputs of other work, trial 0's for the verdict, and the front of trials that
    trade F1 for speed. It goes by what is on disk, so it also clears what a kill left behind.
    """
    by_name, parent = {str(trial.number): trial for trial in trials}, run.trial_folder(study, 0).path.parent
    on_disk = [by_name[path.name] for path in parent.glob("*") if path.name in by_name]
    front = {trial.number for trial in pareto_front(each for each in on_disk if each.phase.trades_for_speed)}
    for place, trial in enumerate(ranked(each for each in on_disk if each.state != "running")):
        folder = run.trial_folder(study, trial.number)
        is_needed = place < best or trial.number in {0, *front} or (folder.path / INPUT_MARK).exists()
        stays = trial.state == "complete" and is_needed
        with suppress(OSError):  # A network disk refuses while a worker has a file open. The next call tries again.
            remove(folder.checkpoint if stays else folder.path)


def uses_folder(run: Run) -> Path:
    """Returns the folder in which a run records the cached folders that it has used."""
    return run.trials_folder / USES


def lock_cache_shared(storage: Path) -> ExitStack:
    """Takes a shared lock on the cache, which keeps removals waiting until the returned stack is closed.

    A search needs it while it has no run yet to record its uses in.
    """
    return _locked(storage, lock_shared, "Waiting for `spantune remove`, which is freeing the cache.")


def lock_cache_exclusive(storage: Path) -> ExitStack:
    """Takes an exclusive lock on the cache, for a removal. Closing the returned stack releases it."""
    return _locked(storage, lock_exclusive, "Waiting for a search that is getting ready, or for a dry run.")


def free_unneeded(storage: Path, staying: Iterable[Run], leaving: Collection[Path]) -> int:
    """Deletes every cached folder that may come from data, unless a run that stays uses it. Returns the bytes freed.

    `leaving` are the trials folders whose uses no longer count. Earlier releases recorded no uses, so what their runs
    derived goes too, and is made again when it is needed.
    """
    from filelock import Timeout

    with lock_cache_exclusive(storage):
        gone = {folder.name for folder in leaving}
        folders = [folder for folder in storage.glob("trials/*/") if folder.name not in gone]
        freed = delete(storage.glob(".dry-run-*"))  # A dry run that was killed leaves a part of its data.
        for name in _derived_from_data(storage, folders, staying):
            entry = storage / "cache" / name
            # Whoever holds the lock is making the folder, or is about to use it.
            with suppress(Timeout), lock_of(entry).acquire(timeout=0):
                if not any((folder / USES / name).exists() for folder in folders):
                    freed += delete_entry(entry)
        return freed


def entry_names(storage: Path) -> set[str]:
    """Names the cached folders, including those of which only a lock or a draft is left."""
    return {found[1] for path in (storage / "cache").glob("*") if (found := ENTRY.fullmatch(path.name))}


def is_only_copy(name: str) -> bool:
    """Tells whether a cached folder may be the only copy of starting weights: they are not pinned to a hub revision."""
    return name.startswith(("model-", HEADLESS_PREFIX)) and not PINNED.fullmatch(name)


def delete_entry(entry: Path, keeps_folder: bool = False) -> int:
    """Deletes a cached folder with its draft and its lock, or only those two. Returns the bytes that came free."""
    freed = delete([draft_of(entry)])
    if os.path.lexists(entry) and not keeps_folder:  # It is renamed first, so a kill leaves no half of it in use.
        freed += delete([entry.rename(draft_of(entry))])
    return freed + delete([Path(lock_of(entry).lock_file)])


def delete(paths: Iterable[Path]) -> int:
    """Deletes files and folders, and returns the bytes that came free. A file with a hard link elsewhere frees none."""
    paths = [path for path in paths if path.exists()]
    inside = (each for path in paths if not path.is_symlink() for each in (path, *path.rglob("*")))
    files = [each.lstat() for each in inside if each.is_file()]
    links = Counter((file.st_dev, file.st_ino, file.st_nlink, file.st_size) for file in files)
    for path in paths:
        remove(path)
    return sum(size for (_, _, all_links, size), count in links.items() if count == all_links)


def _derived_from_data(storage: Path, folders: Collection[Path], staying: Iterable[Run]) -> set[str]:
    """Names the cached folders that may come from data, except those that a run began with and might not get again."""
    runs = {run.trials_folder.name: run.record.definition for run in staying}
    inputs = {name for each in runs.values() for name in (each.data, *each.resources.values())}
    inputs |= {copy.name for folder in folders for copy in folder.glob(".data/*")}
    # Nothing says what these began with: an earlier release stored them, for another home.
    unknown = [folder for folder in folders if folder.name not in runs and not (folder / USES).is_dir()]
    names = entry_names(storage) - inputs
    if unknown:
        names = {name for name in names if not is_only_copy(name)}
    if any(not (folder / ".data").is_dir() for folder in unknown):
        names = {name for name in names if not name.startswith("data-")}
    return {name for name in names if not (name.startswith(WITHOUT_DATA) or PINNED.fullmatch(name))}


def _locked(storage: Path, lock: Callable[[Path, Callable[[], None]], ExitStack], waiting: str) -> ExitStack:
    """Locks a storage, and shows `waiting` if another process has it. With no cache yet, nothing is locked."""
    return lock(storage, lambda: notify(waiting)) if (storage / "cache").is_dir() else ExitStack()
