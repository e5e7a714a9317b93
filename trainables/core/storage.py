"""Writing to disk so that a kill at any moment leaves either the old state or the new one."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from trainables.core.checksums import checksums_of, files_in, first_changed, first_unreadable
from trainables.core.checksums import file_fingerprint as file_fingerprint
from trainables.core.errors import Damaged, InputError, NewerFormat, is_disk_gone, is_out_of_memory
from trainables.core.records import draft_of as draft_of
from trainables.core.records import publishing as publishing
from trainables.core.records import read_record as read_record
from trainables.core.records import reading as reading
from trainables.core.records import remove as remove
from trainables.core.records import write_record as write_record
from trainables.core.repairs import note_repair
from trainables.core.upgrades import CACHE_FORMAT

if TYPE_CHECKING:
    from filelock import BaseFileLock

Result = TypeVar("Result")

MODEL_RECORD = "model.json"
CACHE_RECORD = "cache.json"
_USES: ContextVar[Path | None] = ContextVar("uses", default=None)


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def folder_fingerprint(folder: Path) -> str:
    return fingerprint(checksums_of(files_in(folder)))


def link_folder(source: Path, target: Path) -> None:
    """A copy that takes no room where hard links work. That is safe because no file is changed once published."""

    def link(file: str, copy: str) -> None:
        try:
            os.link(file, copy)
        except OSError:
            shutil.copy2(file, copy)

    shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True)


def cached(folder: Path, build: Callable[[Path], None]) -> Path:
    """Returns `folder`, which `build` fills first if no process has done so yet, or if it is damaged."""
    if uses := _USES.get():
        record_use(folder, uses)
    if cache_fault(folder):
        with lock_of(folder):
            if fault := cache_fault(folder):
                if folder.exists():
                    note_repair(f"note: {fault}, so that part of the cache is made again.")
                with publishing(folder) as draft:
                    draft.mkdir()
                    build(draft)
                    files = {name: path for name, path in files_in(draft).items() if name != CACHE_RECORD}
                    write_record(draft / CACHE_RECORD, CACHE_FORMAT, {"files": checksums_of(files)})
    return folder


def recording_uses(uses: Path | None, work: Callable[[], Result]) -> Result:
    """Does the work, and records in `uses` each folder that it asks `cached` for."""
    token = _USES.set(uses)
    try:
        return work()
    finally:
        _USES.reset(token)


def record_use(folder: Path, uses: Path) -> None:
    """Notes that a run uses this cached folder, so that the removal of another run leaves it."""
    if not (uses / folder.name).exists():
        uses.mkdir(parents=True, exist_ok=True)
        with lock_of(folder):  # a removal either sees this, or has ended before the folder is looked for
            (uses / folder.name).touch()


def cache_fault(folder: Path) -> str | None:
    """Says why a cached folder cannot be used, if it cannot."""
    file = folder / CACHE_RECORD
    try:
        listed = read_record(file, CACHE_FORMAT).get("files")
    except NewerFormat:
        raise
    except InputError:
        return f"{file} is {'damaged' if file.exists() else 'missing'}"
    return first_changed(folder, listed) if isinstance(listed, dict) else first_unreadable(folder)


def check_cached(folder: Path) -> None:
    """For a reader that cannot make it again. A folder that `cached` did not fill passes."""
    was_filled = folder.parent.name == "cache" or (folder / CACHE_RECORD).exists()
    if was_filled and (fault := cache_fault(folder)):
        raise Damaged(f"{fault}. Repeat the run's command, which makes it again.")


def discard_if_damaged(folder: Path) -> None:
    if folder.exists() and cache_fault(folder):
        with lock_of(folder):
            if folder.exists() and (fault := cache_fault(folder)):
                note_repair(f"note: {fault}, so that part of the cache is made again.")
                remove(folder)


def lock_of(folder: Path) -> "BaseFileLock":
    """The lock under which a cached folder is made or deleted."""
    from filelock import FileLock  # slow to import, and input errors must be quick

    folder.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.with_name(f".{folder.name}.lock"))


@contextmanager
def loading(model: Path) -> Iterator[None]:
    """For a model that has no checksums, whose damage shows only when a library fails to load it."""
    try:
        yield
    except (InputError, ImportError):
        raise
    except Exception as error:  # safetensors, tokenizers and transformers raise all kinds
        if is_out_of_memory(error) or is_disk_gone(error):
            raise
        cause = first_unreadable(model) or " ".join(f"{type(error).__name__}: {error}".split())[:400]
        raise Damaged(f"{model}: the model is damaged ({cause}). Restore it from a copy.") from error
