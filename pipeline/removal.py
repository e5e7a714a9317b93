"""Deletes runs with all that came from their data, and frees the cache.

A run's own folder goes last, so a removal that was cut short is finished by the same command.
"""

import glob
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pipeline.notices import notify, warn
from pipeline.plan.resuming import keep_dataset
from pipeline.store.cleanup import delete, delete_entry, entry_names, free_unneeded, is_only_copy, lock_cache_exclusive
from pipeline.store.runs import Home, Run, RunInUse
from pipeline.store.tracker import Tracker
from search_spaces.schema import Origin
from trainables.core.errors import InputError, NewerFormat, printable

RUN_ID = "[0-9a-f]" * 8
OR_FORCE = "or pass --force"


def remove_runs(home: Home, typed: Sequence[str], given: Tracker | None, force: bool) -> Iterator[tuple[str, int]]:
    """Deletes the named runs, after checking them all. It yields each one's name and the bytes that came free."""
    _check_system()
    names = list(dict.fromkeys(_stored_name(home, name) for name in typed))
    with _locked(home, names):
        runs = _readable_runs(home)
        if not force:
            _check_removable(runs, names)
        for name in names:
            run = runs.pop(name, None)
            yield name, _remove_run(home, name, run, runs.values(), given, force)


def remove_cache(home: Home, storage: Path, force: bool) -> tuple[int, int]:
    """Empties a storage's cache, except for starting models that cannot be fetched again.

    It returns the bytes that came free, and how many such models stay.
    """
    _check_system()
    with lock_cache_exclusive(storage):
        runs = _stored_in(storage, _readable_runs(home).values())
        foreign_runs = {path.name for path in storage.glob("trials/*/")} - {run.trials_folder.name for run in runs}
        if foreign_runs and not force:
            raise InputError(
                f"{storage} holds the run {printable(min(foreign_runs))}, which is not one of {home.path}, and may be "
                f"using the cache. Name its home with --home, {OR_FORCE}."
            )
        with _locked(home, [run.name for run in runs]):
            for run in runs:
                if run.has_questions:
                    keep_dataset(run)
            fetched = {folder for run in runs for folder in run.record.definition.resources.values()}
            entries = [storage / "cache" / name for name in entry_names(storage)]
            needed = (entry for entry in entries if foreign_runs or entry.name in fetched)
            kept = {entry for entry in needed if is_only_copy(entry.name) and entry.exists()}
            return sum(delete_entry(entry, keeps_folder=entry in kept) for entry in entries), len(kept)


def _check_system() -> None:
    """Raises on Windows, which deletes no open file. A removal would stop halfway there, at the locks that it holds."""
    if sys.platform == "win32":
        raise InputError("`remove` needs Linux or macOS, as searching does. Run it where the runs were made.")


def _stored_name(home: Home, typed: str) -> str:
    """Returns a run's name as it is stored, even if its run.json is damaged or gone."""
    return home.run_name(typed) if home.run_folder(typed).is_dir() else home.find_run(typed).name


def _readable_runs(home: Home) -> dict[str, Run]:
    runs = {}
    for name in home.run_names():
        try:
            if run := home.open_run(name):
                runs[name] = run
        except NewerFormat:
            raise
        except InputError:
            continue
    return runs


@contextmanager
def _locked(home: Home, names: Iterable[str]) -> Iterator[None]:
    with ExitStack() as locks:
        for name in names:
            try:
                locks.enter_context(home.lock_run(name))
            except RunInUse as error:
                raise InputError(f"run '{name}' is in use by another process. Wait for it, or stop it.") from error
        yield


def _check_removable(runs: dict[str, Run], names: Collection[str]) -> None:
    for run in runs.values():
        if run.name in names and run.record.storage and not run.storage.is_dir():
            raise InputError(
                f"run '{run.name}' keeps its models in {run.storage}, which is not there. Mount it, {OR_FORCE}."
            )
        if run.name not in names and (needed := sorted(_runs_needed_by(run) & set(names))):
            raise InputError(
                f"run '{run.name}' builds on '{needed[0]}', and cannot be resumed or extended without it. "
                f"Name both to remove both, {OR_FORCE}: '{run.name}' then still opens and exports."
            )


def _runs_needed_by(run: Run) -> set[str]:
    """Names the runs that this one builds on. Starting weights need their run only if their cached copy is gone."""
    definition, cache = run.record.definition, run.storage / "cache"
    inputs = [each for phase in definition.phases.values() for each in phase.options.get("inputs", {}).values()]
    named = [text for each in inputs for text in ([each] if isinstance(each, str) else each)]
    named += [text for text, folder in definition.resources.items() if not (cache / folder).is_dir()]
    return {run.home.run_name(str(Origin.parse(text).run)) for text in named if text.startswith("run:")}


def _original_of(run: Run, others: Iterable[Run]) -> Run | None:
    """Finds another run with this run's id, which it has if its folder or home was copied.

    The two then share their records and models.
    """
    if (owner := run.storage_owner()) and owner.path.resolve() != run.home.path.resolve():
        others = [*others, *_readable_runs(owner).values()]
    return next((other for other in others if other.record.id == run.record.id), None)


def _remove_run(
    home: Home, name: str, run: Run | None, staying: Collection[Run], given: Tracker | None, force: bool
) -> int:
    """Deletes a run and returns the bytes that came free. `run` is None if its run.json cannot be read.

    A copy of another run loses only what the two do not share.
    """
    from pipeline.tracking.deleting import compact, delete_records  # It imports MLflow, and input errors must be quick.

    named = [Tracker(home.tracking_uri), *([Tracker.of(run)] if run else []), *([given] if given else [])]
    # The given one may add a password. The home's own comes last, as it is the least likely to fail.
    trackers = list(reversed({tracker.stored: tracker for tracker in named}.values()))
    if run:
        folders = [run.trials_folder]
    else:  # In any other storage, a folder of this name may be another home's.
        folders = list((home.default_storage / "trials").glob(f"{glob.escape(name)}-{RUN_ID}"))
        warn(f"run '{name}' has no run.json that can be read. Any models outside {home.path} stay.")
    ids = [folder.name.rpartition("-")[2] for folder in folders]
    shares_models = False
    if run and (original := _original_of(run, staying)):
        place = original.study_file.parent
        notify(f"Run '{name}' is a copy of {place}, or that is one of it. The models and records that they share stay.")
        shares_models = run.trials_folder.resolve() == original.trials_folder.resolve()
        if original.home == home:
            trackers, ids = [], []
        else:
            trackers = [Tracker(home.tracking_uri)]
    _on_each(trackers, lambda tracker: delete_records(tracker, ids), force, "The run stays")
    freed = delete(home.path / "artifacts" / each for each in ids)
    if not shares_models:
        freed += _delete_stored(home, run.storage if run else home.default_storage, folders, staying)
    # Compacting needs room on the disk, which the models have just left.
    _on_each(trackers, compact, force, "Its models are gone, and the same command removes the rest")
    return freed + delete([home.run_folder(name)])


def _delete_stored(home: Home, storage: Path, folders: Sequence[Path], staying: Collection[Run]) -> int:
    """Deletes trials folders, and the cached data that only they used. It returns the bytes that came free.

    The home's own storage is cleared too, because a dry run may have left the run's data there.
    """
    freed = sum(free_unneeded(each, _stored_in(each, staying), folders) for each in {storage, home.default_storage})
    return freed + delete(folders)


def _stored_in(storage: Path, runs: Iterable[Run]) -> list[Run]:
    return [run for run in runs if run.storage.resolve() == storage.resolve()]


def _on_each(trackers: Iterable[Tracker], work: Callable[[Tracker], None], force: bool, state: str) -> None:
    """Does the work on each tracker. A failure is an `InputError` that tells the `state`, or with `force` a warning."""
    from pipeline.tracking.connecting import explain

    for tracker in trackers:
        try:
            work(tracker)
        except Exception as error:
            if not force:
                raise InputError(f"{explain(tracker, error)} {state}; --force removes it all the same.") from error
            warn(f"the run's records stay in MLflow. {explain(tracker, error)}")
