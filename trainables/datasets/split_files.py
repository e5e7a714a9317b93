"""Which files of a folder or a hub data set, and which sheets of a workbook, hold which split."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from trainables.core.errors import InputError, quoted
from trainables.datasets.readers.fields import Columns, FieldNames
from trainables.datasets.readers.formats import SUFFIXES, plain_name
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


def is_data_file(name: str) -> bool:
    return plain_name(name).endswith(SUFFIXES) and not name.startswith("~$")  # Excel's lock on an open workbook


def files_by_split(names: Iterable[str], place: object) -> dict[str, list[str]]:
    """The files whose names open with a split's; failing those, the ones that end with it, or lie in its folder."""
    paths = [PurePosixPath(name) for name in sorted(names) if is_data_file(name)]
    found: dict[str, list[str]] = {}
    for split in ("train", "dev", "test"):
        by_start = [str(path) for path in paths if _names(_NAMED_FIRST, path.name) == split]
        by_end = [
            str(path)
            for path in paths
            if _names(_NAMED_LAST, path.name) == split and not _names(_NAMED_FIRST, path.name)
        ]
        if named := by_start or by_end:
            _check_one_set(named, split, place)
        if named := named or [str(path) for path in paths if SPLIT_NAMES.get(path.parent.name.lower()) == split]:
            found[split] = named
    return found


def sheets_by_split(path: Path, columns: Columns) -> dict[str, list[str]]:
    """The sheets of each split, if their names give train and another split, as those of files do. Else empty."""
    splits = {
        sheet: _names(_NAMED_FIRST, sheet.strip()) or _names(_NAMED_LAST, f"{sheet.strip()}.xlsx")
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


def _names(pattern: re.Pattern[str], file_name: str) -> str | None:
    named = pattern.match(plain_name(file_name))
    return SPLIT_NAMES[named[1]] if named else None


def _check_one_set(names: list[str], split: str, place: object) -> None:
    """One file, or all the shards of one."""
    whole = [_SHARD.sub("", name) for name in names]
    for name, unsharded in zip(names, whole, strict=True):
        if unsharded != whole[0] or (name == unsharded and name != names[0]):
            raise InputError(f"{place}: both {names[0]} and {name} are {split} files. Keep one, or name one file.")
    if (shard := _SHARD.search(names[0])) and int(shard[2]) != len(names):
        raise InputError(
            f"{place}: {names[0]} is one of {int(shard[2])} shards, and there are {len(names)}. Download them again."
        )
