"""Writing to disk so that a kill at any moment leaves either the old state or the new one."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainables.core.errors import InputError
from trainables.core.formats import CACHE_FORMAT, Format

MODEL_RECORD = "model.json"
CACHE_RECORD = "cache.json"


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def folder_fingerprint(folder: Path) -> str:
    files = (path for path in folder.rglob("*") if path.is_file())
    return fingerprint({path.relative_to(folder).as_posix(): file_fingerprint(path) for path in files})


@contextmanager
def publishing(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder to, which becomes `target` by one rename.

    One writer at a time: the draft's name is fixed so that the next writer clears a killed one's remains.
    """
    draft = target.with_name(f".{target.name}.draft")
    target.parent.mkdir(parents=True, exist_ok=True)
    remove(draft)
    try:
        yield draft
        _flush(draft)
        if target.is_dir():
            remove(target)
        draft.replace(target)
    finally:
        remove(draft)


def _flush(path: Path) -> None:
    """Or a machine that loses power could keep the rename, but not the content."""
    for file in (each for each in (path, *path.rglob("*")) if each.is_file()):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def link_folder(source: Path, target: Path) -> None:
    """A copy that takes no room where hard links work. That is safe because no file is changed once published."""

    def link(file: str, copy: str) -> None:
        try:
            os.link(file, copy)
        except OSError:
            shutil.copy2(file, copy)

    shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True)


def cached(folder: Path, build: Callable[[Path], None]) -> Path:
    """Returns `folder`, which `build` fills first if no process has done so yet."""
    from filelock import FileLock  # slow to import, and input errors must be quick

    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if not folder.exists():
                with publishing(folder) as draft:
                    draft.mkdir()
                    build(draft)
                    write_record(draft / CACHE_RECORD, CACHE_FORMAT, {})
    if (folder / CACHE_RECORD).exists():
        read_record(folder / CACHE_RECORD, CACHE_FORMAT)
    return folder


def write_record(path: Path, form: Format, record: Mapping[str, Any]) -> None:
    with publishing(path) as draft:
        draft.write_text(json.dumps({"format": form.version, **record}, indent=1), encoding="utf-8")


def read_record(path: Path, form: Format) -> dict[str, Any]:
    """The record as it was stored, with its version under `format`."""
    with reading(path):
        record = json.loads(path.read_bytes())
        version = int(record["format"])
    form.check(version, path)
    return record


@contextmanager
def reading(place: Path | str) -> Iterator[None]:
    """Turns a stored field that is absent or of the wrong type into a message that names its file."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{place}: missing or damaged ({cause}). Restore it from a copy.") from error
