"""Finds the files or sheets that hold each split: in a folder, in a workbook, or in a data set on the hub."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from trainables.core.checksums import files_in
from trainables.core.errors import InputError, quoted
from trainables.core.files import check_size, unreadable
from trainables.core.hub import HubUnavailable, reaching_hub, with_retries
from trainables.core.wording import counted
from trainables.datasets.readers.formats import SUFFIXES, plain_name
from trainables.datasets.readers.records import Columns, FieldNames
from trainables.datasets.readers.workbooks import sheets_with_questions

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("dev", "validation", "valid", "val", "eval", "development", "devset"), "dev"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
_ANY_SPLIT = "|".join(SPLIT_NAMES)
_SHARD = re.compile(r"-(\d+)-of-(\d+)[^.]*")
_NAMED_FIRST = re.compile(rf"({_ANY_SPLIT})(?![^\W\d_])")
_NAMED_LAST = re.compile(rf"[^.].*[-_. ]({_ANY_SPLIT})(?:{_SHARD.pattern})?\.\w+$")

LOCAL_COPY = "name a local copy with --data"
METADATA_FILES = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
NAMES_LISTED = 12


def is_data_file(name: str) -> bool:
    """Tells by a file's name whether it may hold data."""
    return plain_name(name).endswith(SUFFIXES) and not name.startswith("~$")  # Excel names its lock files so.


def files_by_split(names: Iterable[str], place: object) -> dict[str, list[str]]:
    """Assigns files to splits by their names.

    A split takes the files whose names begin with the split's name. Failing those, it takes the files whose names end
    with it, and then those in a folder of that name.
    """
    paths = [PurePosixPath(name) for name in sorted(names) if is_data_file(name)]
    found: dict[str, list[str]] = {}
    for split in ("train", "dev", "test"):
        by_start = [str(path) for path in paths if _split_in_name(_NAMED_FIRST, path.name) == split]
        by_end = [
            str(path)
            for path in paths
            if _split_in_name(_NAMED_LAST, path.name) == split and not _split_in_name(_NAMED_FIRST, path.name)
        ]
        if named := by_start or by_end:
            _check_one_set(named, split, place)
        if named := named or [str(path) for path in paths if SPLIT_NAMES.get(path.parent.name.lower()) == split]:
            found[split] = named
    return found


def files_in_folder(folder: Path) -> dict[str, list[Path]]:
    """Returns the files of each split in a local folder, which must have train and one other split."""
    try:
        found = files_by_split((path.name for path in folder.iterdir()), folder)
    except OSError as error:
        raise unreadable(folder, error) from error
    if "train" not in found or len(found) == 1:
        split = "dev" if "train" in found else "train"
        raise InputError(
            f"{folder}: no {split} file. Add one named like {split}.json, {split}.csv or {split}.parquet, "
            "or name a single file to have it split by article."
        )
    return {split: [folder / name for name in names] for split, names in found.items()}


def sheets_by_split(path: Path, columns: Columns) -> dict[str, list[str]]:
    """Assigns the sheets of a workbook to splits by their names. Returns nothing unless train and another are named."""
    splits = {
        sheet: _split_in_name(_NAMED_FIRST, sheet.strip()) or _split_in_name(_NAMED_LAST, f"{sheet.strip()}.xlsx")
        for sheet in sheets_with_questions(path, FieldNames(columns))
    }
    named = [split for split in ("train", "dev", "test") if split in splits.values()]
    if "train" not in named or len(named) == 1:
        return {}
    if unnamed := [sheet for sheet, split in splits.items() if not split]:
        raise InputError(
            f"{path}: its sheets are splits, and {quoted(unnamed[0])} has questions too. "
            "Begin its name with train, dev or test, or hide it."
        )
    return {split: [sheet for sheet in splits if splits[sheet] == split] for split in named}


def _split_in_name(pattern: re.Pattern[str], file_name: str) -> str | None:
    named = pattern.match(plain_name(file_name))
    return SPLIT_NAMES[named[1]] if named else None


def _check_one_set(names: list[str], split: str, place: object) -> None:
    """Refuses the files of a split unless they are one file, or all the shards of one."""
    whole = [_SHARD.sub("", name) for name in names]
    for name, unsharded in zip(names, whole, strict=True):
        if unsharded != whole[0] or (name == unsharded and name != names[0]):
            raise InputError(f"{place}: both {names[0]} and {name} are {split} files. Keep one, or name one file.")
    if (shard := _SHARD.search(names[0])) and int(shard[2]) != len(names):
        shards = counted(int(shard[2]), "shard")
        raise InputError(f"{place}: {names[0]} is one of {shards}, but {len(names)} can be found. Download them again.")


def download_dataset(name: str, revision: str | None = None) -> tuple[dict[str, list[Path]], str | None]:
    """Downloads the data set `hf:OWNER/NAME`, and returns its files by split and their commit.

    The name may go on with @REVISION, and then with the folder of a subset or with one file.
    """
    if not (named := re.fullmatch(r"hf:([\w.-]+/[\w.-]+)(?:@([\w.-]+))?(?:/(.*?))?/?", name)):
        raise InputError(f"--data {name}: write a hub data set as hf:OWNER/NAME, or hf:OWNER/NAME/SUBSET.")
    repository, revision = named[1], revision or named[2]
    sizes = _file_sizes(repository, revision)
    chosen = choose_files(sorted(sizes), repository, named[3] or "")
    for file in (file for files in chosen.values() for file in files):
        check_size(sizes[file], f"hf:{repository}/{file}")
    return download_files(repository, chosen, revision, f"The data set {repository}")


def download_files(
    repository: str, chosen: dict[str, list[str]], revision: str | None, label: str
) -> tuple[dict[str, list[Path]], str | None]:
    """Downloads the chosen files of a hub data set, and returns their paths by split and their commit."""
    from huggingface_hub import hf_hub_download

    paths: dict[str, list[Path]] = {split: [] for split in chosen}
    for split, files in chosen.items():
        for file in files:
            download = partial(hf_hub_download, repository, file, repo_type="dataset", revision=revision)
            with reaching_hub(label, LOCAL_COPY):
                paths[split].append(Path(with_retries(download)))
            revision = _commit_of(paths[split][-1])  # An upload meanwhile must not mix two revisions.
    return paths, revision


def _commit_of(download: Path) -> str | None:
    """Reads the commit from a download's path. The hub's cache keeps each file under snapshots/COMMIT."""
    return next((folder.name for folder in download.parents if folder.parent.name == "snapshots"), None)


def _file_sizes(repository: str, revision: str | None) -> dict[str, int]:
    """Lists a data set's files with their sizes. Offline, it lists an earlier download, so that a run can go on."""
    from huggingface_hub import list_repo_tree, snapshot_download
    from huggingface_hub.hf_api import RepoFile

    try:
        with reaching_hub(f"The data set {repository}", f"its name and your access to it, or {LOCAL_COPY}"):
            tree = with_retries(
                lambda: list(list_repo_tree(repository, repo_type="dataset", recursive=True, revision=revision))
            )
            return {each.path: each.size for each in tree if isinstance(each, RepoFile)}
    except HubUnavailable:
        with suppress(OSError, ValueError):
            folder = snapshot_download(repository, repo_type="dataset", revision=revision, local_files_only=True)
            if downloaded := files_in(Path(folder)):
                return dict.fromkeys(downloaded, 0)
        raise


def choose_files(files: list[str], repository: str, part: str) -> dict[str, list[str]]:
    """Chooses the files of each split among a hub data set's.

    `part` names a subset's folder or one file, or is empty.
    """
    if part in files:
        return {"all": [part]}
    data = [file for file in files if is_data_file(file) and PurePosixPath(file).name not in METADATA_FILES]
    inside = [file for file in data if not part or PurePosixPath(file).is_relative_to(part)]
    inside = [file for file in inside if file.endswith(".parquet")] or inside  # The other files are raw sources.
    subsets: dict[str, list[str]] = {}
    for file in inside:
        folder = PurePosixPath(file).parent
        subsets.setdefault(str(folder.parent if folder.name.lower() in SPLIT_NAMES else folder), []).append(file)
    place = f"hf:{repository}/{part}".rstrip("/")
    if len(subsets) > 1 and part not in subsets:
        raise InputError(
            f"{place}: has several subsets. Name one, as in hf:{repository}/SUBSET: {_listed_names(subsets)}."
        )
    inside = subsets.get(part, inside)
    splits = files_by_split(inside, place)
    if len(splits) == 1 or len(inside) == 1:
        return {"all": next(iter(splits.values()), inside)}
    if "train" in splits:
        return splits
    if not data:
        raise InputError(f"{place}: has no parquet, JSON, CSV or TSV files. Export its rows, and {LOCAL_COPY}.")
    raise InputError(
        f"{place}: has no train file. Name one file, as in hf:{repository}/FILE: {_listed_names(inside or data)}."
    )


def _listed_names(names: Collection[str]) -> str:
    return ", ".join(list(names)[:NAMES_LISTED]) + (", ..." if len(names) > NAMES_LISTED else "")
