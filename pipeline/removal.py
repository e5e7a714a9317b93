"""Deletes runs, and frees the cache. A removal that was cut short is finished by the same command."""

import glob
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pipeline.notices import notify
from pipeline.plan.resuming import keep_dataset
from pipeline.store.runs import Home, Run, RunInUse
from pipeline.store.tracker import Tracker
from search_spaces.inputs import Origin
from trainables.core.errors import InputError, NewerFormat, printable
from trainables.core.storage import remove
from trainables.models.pretrained import HEADLESS_PREFIX, PINNED

CACHE_ENTRY = re.compile(r"\.?[a-z]+-[0-9a-f]{16}(-[0-9a-f]{40})?(\.lock|\.draft)?")
"""Anything else in a cache is the user's."""
RUN_ID = "[0-9a-f]" * 8
ANYWAY = "or pass --force"


def remove_runs(home: Home, typed: Sequence[str], given: Tracker | None, force: bool) -> Iterator[tuple[str, int]]:
    """Checks them all before it deletes any. Yields each one's name, and the bytes that came free."""
    names = list(dict.fromkeys(_stored_name(home, name) for name in typed))
    with _locked(home, names):
        runs = _readable_runs(home)
        if not force:
            _check_removable(runs, names)
        for name in names:
            run = runs.pop(name, None)
            if run and (original := _original_of(run, runs.values())):
                yield name, _remove_copy(run, original, force)
            else:
                yield name, _remove_run(home, name, run, given, force)


def remove_cache(home: Home, storage: Path, force: bool) -> tuple[int, int]:
    """Returns the bytes that came free, and how many starting models stay as they cannot be fetched again."""
    runs = [run for run in _readable_runs(home).values() if run.storage.resolve() == storage.resolve()]
    strangers = {path.name for path in storage.glob("trials/*/")} - {run.trials_folder.name for run in runs}
    if strangers and not force:
        raise InputError(
            f"{storage} holds the run {printable(min(strangers))}, which is not one of {home.path}, and may be using "
            f"the cache. Name its home with --home, {ANYWAY}."
        )
    with _locked(home, [run.name for run in runs]):
        for run in runs:
            if run.has_questions:
                keep_dataset(run)
        fetched = {folder for run in runs for folder in run.record.definition.resources.values()}
        entries = [path for path in (storage / "cache").glob("*") if CACHE_ENTRY.fullmatch(path.name)]
        kept = {path for path in entries if _is_only_copy(path.name) and (strangers or path.name in fetched)}
        freed = _delete(path for path in entries if path.name.startswith("."))
        # As drafts, so that a kill leaves no half of an entry in use.
        drafts = [path.rename(path.with_name(f".{path.name}.draft")) for path in set(entries) - kept if path.exists()]
        return freed + _delete(drafts), len(kept)


def _is_only_copy(folder: str) -> bool:
    """Starting weights may be, unless they are pinned to a revision on the hub."""
    return folder.startswith(("model-", HEADLESS_PREFIX)) and not PINNED.fullmatch(folder)


def _stored_name(home: Home, typed: str) -> str:
    """A run whose run.json is damaged or gone can be removed too."""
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
                f"run '{run.name}' keeps its models in {run.storage}, which is not there. Mount it, {ANYWAY}."
            )
        if run.name not in names and (needed := sorted(_runs_needed_by(run) & set(names))):
            raise InputError(
                f"run '{run.name}' builds on '{needed[0]}', and cannot be resumed or extended without it. "
                f"Name both to remove both, {ANYWAY}: '{run.name}' then still opens and exports."
            )


def _runs_needed_by(run: Run) -> set[str]:
    """Starting weights are copied into the cache, so they need their run only if that copy is gone."""
    definition, cache = run.record.definition, run.storage / "cache"
    inputs = [each for phase in definition.phases.values() for each in phase.options.get("inputs", {}).values()]
    named = [text for each in inputs for text in ([each] if isinstance(each, str) else each)]
    named += [text for text, folder in definition.resources.items() if not (cache / folder).is_dir()]
    return {run.home.run_name(str(Origin.parse(text).run)) for text in named if text.startswith("run:")}


def _original_of(run: Run, others: Iterable[Run]) -> Run | None:
    """A run whose folder or home was copied has its id, and so its records and models, in common with the copy."""
    if (owner := run.storage_owner()) and owner.path.resolve() != run.home.path.resolve():
        others = [*others, *_readable_runs(owner).values()]
    return next((other for other in others if other.record.id == run.record.id), None)


def _remove_copy(run: Run, original: Run, force: bool) -> int:
    place, paths = original.study_file.parent, [run.study_file.parent]
    notify(f"Run '{run.name}' is a copy of {place}, or that is one of it. The models and records that they share stay.")
    if original.home != run.home:
        _forget(Tracker(run.home.tracking_uri), [run.record.id], force)
        paths.insert(0, run.home.path / "artifacts" / run.record.id)
    is_shared = run.trials_folder.resolve() == original.trials_folder.resolve()
    return _delete(paths if is_shared else [run.trials_folder, *paths])


def _remove_run(home: Home, name: str, run: Run | None, given: Tracker | None, force: bool) -> int:
    trackers = [Tracker(home.tracking_uri), *([Tracker.of(run)] if run else []), *([given] if given else [])]
    if run:
        folders = [run.trials_folder]
    else:  # in any other storage, a folder of this name may be another home's
        folders = list((home.default_storage / "trials").glob(f"{glob.escape(name)}-{RUN_ID}"))
        notify(f"warning: run '{name}' has no run.json that can be read. Any models outside {home.path} stay.")
    ids = [folder.name.rpartition("-")[2] for folder in folders]
    # The given one may add a password. The home's own comes last, as it is the least likely to fail.
    for tracker in reversed({tracker.stored: tracker for tracker in trackers}.values()):
        _forget(tracker, ids, force)
    return _delete([*folders, *(home.path / "artifacts" / each for each in ids), home.run_folder(name)])


def _forget(tracker: Tracker, ids: Sequence[str], force: bool) -> None:
    from pipeline.tracking.connecting import explain  # these import MLflow, which an input error is spared
    from pipeline.tracking.deleting import delete_records

    try:
        delete_records(tracker, ids)
    except Exception as error:
        if not force:
            raise InputError(f"{explain(tracker, error)} The run stays; --force removes it all the same.") from error
        notify(f"warning: the run's records stay in MLflow. {explain(tracker, error)}")


def _delete(paths: Iterable[Path]) -> int:
    """Returns the bytes that came free. A file with a hard link elsewhere frees none."""
    paths = [path for path in paths if path.exists()]
    inside = (each for path in paths if not path.is_symlink() for each in (path, *path.rglob("*")))
    files = [each.lstat() for each in inside if each.is_file()]
    links = Counter((file.st_dev, file.st_ino, file.st_nlink, file.st_size) for file in files)
    for path in paths:
        remove(path)
    return sum(size for (_, _, all_links, size), count in links.items() if count == all_links)
