"""Lets a stored run go on with the search and the questions that it began with, and refuses input that differs."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from pipeline.notices import notify
from pipeline.plan.request import SearchRequest
from pipeline.store.record import RunDefinition
from pipeline.store.runs import Run
from search_spaces.loading import built_in_searches, format_1_text
from search_spaces.schema import Search
from trainables.core.cache import cache_fault, cached
from trainables.core.errors import InputError, printable
from trainables.core.stage import find_stage
from trainables.core.storage import atomic_write, link_folder
from trainables.datasets.dataset import Dataset, dataset_keys, read_splits, write_splits
from trainables.datasets.examples import Split
from trainables.datasets.sources import Source

TELLING_COUNTS = ("questions", "unanswerable", "left_out")


def built_in_text(request: SearchRequest, existing: Run | None) -> str | None:
    """Returns the text of the built-in search as the run first knew it, or None for a user's own search."""
    path = None if request.text else built_in_searches().get(request.search)
    if path is None:
        return None
    today = path.read_text(encoding="utf-8")
    if existing is None:
        return today
    if existing.record.built_in is None:
        return format_1_text(request.search) or today
    return existing.record.built_in.get(request.search, today)


def check_same_search(run: Run, search: Search, scale: str, seed: int | None) -> None:
    """Raises if the scale, seed or `max_questions` differs from the run's, which is known before any data is read."""
    stored = run.record.definition
    asked = {"scale": scale, "seed": stored.seed if seed is None else seed, "max_questions": search.max_questions}
    for key, value in asked.items():
        if value != getattr(stored, key):
            _refuse(run, f"{key} = {getattr(stored, key)} (now {value})")


def stored_data_key(run: Run, source: Source, max_questions: int | None) -> str:
    """Returns the cache key of the run's data. Raises unless the files are the run's, or hold the same questions.

    A file that was saved differently therefore passes, even with another `--column` or `--encoding`. Other `--shares`
    do not pass, as they put other questions into each split.
    """
    key = run.record.definition.data
    if key in dataset_keys(source, max_questions):
        return key
    if run.dataset.folder.exists() and (fault := cache_fault(run.dataset.folder)):
        raise InputError(
            f"{fault}, and only the very files that run '{run.name}' began with can make it again. "
            "Name those with --data, restore it from a copy, or pass another --name."
        )
    if not (run.dataset.folder.exists() and run.dataset.holds(_read_as_stored(run, source))):
        _refuse(run, _other_data(run, source.label))
    return key


def keep_dataset(run: Run) -> None:
    """Gives the run its own copy of its questions.

    The cache may be deleted, and a later release may read the same files differently.
    """
    if fault := cache_fault(run.data_copy):
        if run.data_copy.exists():
            notify(f"note: {fault}, so the run's copy of its questions is made again.")
        with atomic_write(run.data_copy) as draft:
            link_folder(run.dataset.folder, draft)


def restore_dataset(run: Run, source: Source) -> Dataset:
    """Returns the run's data set, which is rebuilt from the run's copy or the files if the cache has lost it."""
    folder = run.storage / "cache" / run.record.definition.data
    if not cache_fault(folder):
        return Dataset(folder)
    if not cache_fault(run.data_copy):
        return Dataset(cached(folder, lambda draft: link_folder(run.data_copy, draft)))
    splits = _read_as_stored(run, source)
    if _telling({name: split.counts() for name, split in splits.items()}) != _telling(run.record.data_counts):
        raise InputError(
            f"run '{run.name}' has lost its questions, {folder}, and this Spantune reads {source.label} differently. "
            "Restore that folder, or pass another --name. The run still opens."
        )
    return Dataset(cached(folder, lambda draft: write_splits(splits, draft)))


def _read_as_stored(run: Run, source: Source) -> dict[str, Split]:
    """Reads a source by the rules that the run's questions were divided by."""
    definition = run.record.definition
    return read_splits(source, definition.max_questions, definition.data, "test" in run.record.data_counts)


def check_same_definition(run: Run, definition: RunDefinition, data_label: str) -> None:
    """Raises if the run was started with another definition, and names the first difference."""
    for keys, old, new in _differences(_comparable(run.record.definition), _comparable(definition)):
        if keys[0] == "phases" and keys[2:] == ("version",):
            raise InputError(
                f"run '{run.name}' was started with version {old} of the stage of '{keys[1]}', which now "
                f"trains differently (version {new}). It still opens; to search on, pass another --name."
            )
        if keys == ("data",):
            _refuse(run, _other_data(run, data_label))
        if keys[0] == "resources":
            _refuse(run, f"other content in {keys[1]}")
        _refuse(run, f"{'.'.join(keys)} = {old} (now {new})")


def _comparable(definition: RunDefinition) -> dict[str, Any]:
    """Returns a definition as a dict, with the settings filled in that were added after its run began."""
    stored = definition.model_dump(mode="json")
    for phase in stored["phases"].values():
        config_type = find_stage(phase["stage"]).config_type
        defaults = config_type.model_construct().model_dump(mode="json")
        phase["config"] = defaults | config_type.former_values() | phase["config"]
    return stored


def _differences(
    old: Mapping[str, Any], new: Mapping[str, Any], keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    """Yields the keys that lead to each difference between two nested dicts, with the old and the new value."""
    for key in {**old, **new}:
        before, after = old.get(key, "unset"), new.get(key, "unset")
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differences(before, after, (*keys, key))
        elif before != after:
            yield (*keys, key), before, after


def _telling(counts: Mapping[str, Mapping[str, int]]) -> dict[str, list[int]]:
    """Returns the counts of each split that would show that the files are now read differently."""
    return {name: [each[key] for key in TELLING_COUNTS] for name, each in counts.items()}


def _other_data(run: Run, label: str) -> str:
    return (
        f"other data ({run.record.data_label} as it was then, and now {printable(label)}; "
        "--column, --encoding and --shares count too)"
    )


def _refuse(run: Run, difference: str) -> NoReturn:
    raise InputError(
        f"run '{run.name}' was started with {difference}. "
        "Repeat its first command to go on with it, or pass another --name."
    )
