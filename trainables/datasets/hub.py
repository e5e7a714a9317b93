"""The files of `hf:OWNER/NAME`, downloaded."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from trainables.core.errors import InputError
from trainables.core.hub import HubUnavailable, reaching_hub
from trainables.core.limits import check_size
from trainables.datasets.split_files import SPLIT_NAMES, files_by_split, is_data_file

LOCAL_COPY = "name a local copy with --data"
METADATA_FILES = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
NAMES_LISTED = 12


def download_dataset(name: str, revision: str | None = None) -> tuple[dict[str, list[Path]], str | None]:
    """The files by split, and their commit. After OWNER/NAME may come @REVISION, and a subset's folder or one file."""
    from huggingface_hub import hf_hub_download

    if not (named := re.fullmatch(r"hf:([\w.-]+/[\w.-]+)(?:@([\w.-]+))?(?:/(.*?))?/?", name)):
        raise InputError(f"--data {name}: write a hub data set as hf:OWNER/NAME, or hf:OWNER/NAME/SUBSET.")
    repository, revision = named[1], revision or named[2]
    sizes = _listing(repository, revision)
    chosen = choose_files(sorted(sizes), repository, named[3] or "")
    for file in (file for files in chosen.values() for file in files):
        check_size(sizes[file], f"hf:{repository}/{file}")
    paths: dict[str, list[Path]] = {split: [] for split in chosen}
    for split, files in chosen.items():
        for file in files:
            with reaching_hub(f"The data set {repository}", LOCAL_COPY):
                paths[split].append(Path(hf_hub_download(repository, file, repo_type="dataset", revision=revision)))
            revision = commit_of(paths[split][-1])  # an upload meanwhile must not mix two revisions
    return paths, revision


def commit_of(download: Path) -> str | None:
    """The hub's cache keeps a file under snapshots/COMMIT."""
    return next((folder.name for folder in download.parents if folder.parent.name == "snapshots"), None)


def _listing(repository: str, revision: str | None) -> dict[str, int]:
    """Each file's size. Without the hub, the files of an earlier download, so that a run can go on."""
    from huggingface_hub import list_repo_tree
    from huggingface_hub.hf_api import RepoFile

    try:
        with reaching_hub(f"The data set {repository}", f"its name and your access to it, or {LOCAL_COPY}"):
            tree = list_repo_tree(repository, repo_type="dataset", recursive=True, revision=revision)
            return {each.path: each.size for each in tree if isinstance(each, RepoFile)}
    except HubUnavailable:
        if earlier := _downloaded(repository, revision):
            return earlier
        raise


def _downloaded(repository: str, revision: str | None) -> dict[str, int]:
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):
        folder = Path(snapshot_download(repository, repo_type="dataset", revision=revision, local_files_only=True))
        return {path.relative_to(folder).as_posix(): 0 for path in folder.rglob("*") if path.is_file()}
    return {}


def choose_files(files: list[str], repository: str, part: str) -> dict[str, list[str]]:
    if part in files:
        return {"all": [part]}
    data = [file for file in files if is_data_file(file) and PurePosixPath(file).name not in METADATA_FILES]
    inside = [file for file in data if not part or PurePosixPath(file).is_relative_to(part)]
    inside = [file for file in inside if file.endswith(".parquet")] or inside  # others are then the raw sources
    subsets: dict[str, list[str]] = {}
    for file in inside:
        folder = PurePosixPath(file).parent
        subsets.setdefault(str(folder.parent if folder.name.lower() in SPLIT_NAMES else folder), []).append(file)
    place = f"hf:{repository}/{part}".rstrip("/")
    if len(subsets) > 1 and part not in subsets:
        raise InputError(f"{place}: has several subsets. Name one, as in hf:{repository}/SUBSET: {_some(subsets)}.")
    inside = subsets.get(part, inside)
    splits = files_by_split(inside, place)
    if len(splits) == 1 or len(inside) == 1:
        return {"all": next(iter(splits.values()), inside)}
    if "train" in splits:
        return splits
    if not data:
        raise InputError(f"{place}: has no parquet, JSON, CSV or TSV files. Export its rows, and {LOCAL_COPY}.")
    raise InputError(f"{place}: has no train file. Name one file, as in hf:{repository}/FILE: {_some(inside or data)}.")


def _some(names: list[str] | dict[str, list[str]]) -> str:
    return ", ".join(list(names)[:NAMES_LISTED]) + (", ..." if len(names) > NAMES_LISTED else "")
