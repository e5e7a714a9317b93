"""Hashes files, both to key cached work by content and to tell whether stored files are still what they were."""

import hashlib
import json
import os
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from trainables.core.errors import Damaged, InputError, NewerFormat, is_disk_gone, is_out_of_memory
from trainables.core.stage import TrialFolder
from trainables.core.storage import Record
from trainables.core.upgrades import CHECKSUMS_FORMAT

Result = TypeVar("Result")

SETTLED_SECONDS = 2
"""The age from which a file's hash is remembered. Times are coarse, so a newer file may change unnoticed."""


class Fault(NamedTuple):
    """A stored file that is not as it was written. As text it reads "PATH is missing" or "PATH is damaged"."""

    path: Path
    state: Literal["missing", "damaged"]

    def __str__(self) -> str:
        return f"{self.path} is {self.state}"


class Checksums(Record):
    """The hash of each file of a folder, by its relative path. Trials, the cache and exports each keep such a list."""

    files: dict[str, str]

    def first_fault(self, folder: Path, is_checked: Callable[[str], bool] = lambda _: True) -> Fault | None:
        """Finds the first listed file that is missing or changed, among the names that `is_checked` accepts."""
        for name in filter(is_checked, self.files):
            path = folder / name
            # An export's list may come from anyone, so it cannot have a file outside the folder read.
            is_inside = path.is_relative_to(folder) and ".." not in Path(name).parts
            if not (is_inside and path.is_file()):
                return Fault(path, "missing")
            try:
                if _once(file_fingerprint, path) != self.files[name]:
                    return Fault(path, "damaged")
            except FileNotFoundError:  # Another process has just replaced the folder.
                return Fault(path, "missing")
        return None


def fingerprint(value: object) -> str:
    """Returns a short hash of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_fingerprint(path: Path) -> str:
    """Returns a short hash of a file's bytes. Any OSError that it raises names the file."""
    with path.open("rb") as file:
        try:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
        except OSError as error:  # Python names the file only when it cannot be opened.
            error.filename = str(path)
            raise


def folder_fingerprint(folder: Path) -> str:
    """Returns a short hash of the names and the content of all files in a folder."""
    return fingerprint(checksums_of(files_in(folder)))


def files_in(folder: Path) -> dict[str, Path]:
    """Lists the files at any depth of a folder, sorted, by their relative paths, without `.DS_Store` and its like."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and not is_litter(path))
    return {path.relative_to(folder).as_posix(): path for path in files}


def is_litter(path: Path) -> bool:
    """Tells whether a file is one that macOS or Windows leaves in a folder that the user has looked at or copied."""
    return path.name in (".DS_Store", "Thumbs.db", "desktop.ini") or path.name.startswith("._")


def checksums_of(files: Mapping[str, Path]) -> dict[str, str]:
    """Hashes each of the files, and returns the hashes under the same names."""
    return {name: _once(file_fingerprint, path) for name, path in files.items()}


@contextmanager
def loading(model: Path) -> Iterator[None]:
    """Turns a library's failure to load a model into Damaged. Without checksums, damage shows only in that way."""
    try:
        yield
    except (InputError, ImportError):
        raise
    except Exception as error:  # safetensors, tokenizers and transformers raise all kinds.
        if is_out_of_memory(error) or is_disk_gone(error):
            raise
        cause = first_unreadable(model) or " ".join(f"{type(error).__name__}: {error}".split())[:400]
        raise Damaged(f"{model}: the model is damaged ({cause}). Restore it from a copy.") from error


def first_unreadable(folder: Path) -> Fault | None:
    """Finds the first file that does not parse. This is the only check of a folder stored without checksums."""
    return next((Fault(path, "damaged") for path in files_in(folder).values() if not _once(_parses, path)), None)


def _parses(path: Path) -> bool:
    import numpy as np  # These are slow to import.
    import pyarrow.parquet as pq
    from safetensors import safe_open

    try:
        match path.suffix:
            case ".json":
                json.loads(path.read_bytes())
            case ".npy":
                np.load(path, mmap_mode="r")
            case ".parquet":
                pq.read_table(path)
            case ".safetensors":
                safe_open(path, framework="np")
            case ".npz":
                with zipfile.ZipFile(path) as archive:
                    return archive.testzip() is None
    except (MemoryError, PermissionError):
        raise
    except Exception:  # Each library has errors of its own.
        return False
    return True


def _once(read: Callable[[Path], Result], path: Path) -> Result:
    """Reads a file again only if it has been written to, because every trial checks the same large files."""
    status = path.stat()
    times = status.st_ctime_ns, status.st_mtime_ns  # On Windows, the first is only the time of creation.
    if any(abs(time.time() - each / 1e9) < SETTLED_SECONDS for each in times):
        return read(path)
    return _remembered(read, path, (status.st_ino, status.st_size, *times))


@lru_cache(maxsize=1024)
def _remembered(read: Callable[[Path], Any], path: Path, _state: tuple[int, ...]) -> Any:
    return read(path)


class TrialChecksums(Checksums):
    """The checksums of what a trial saved. They lie beside its model, because the model's content is a key."""

    stored_as = CHECKSUMS_FORMAT


def write_checksums(folder: TrialFolder) -> None:
    """Records the checksums of a finished trial's model and of its answers on dev."""
    import psutil  # It is slow to import, and input errors must be quick.

    # A stage's log may still be open, and grow.
    model = folder.model.resolve()
    opened = (file for file in psutil.Process().open_files() if Path(file.path).is_relative_to(model))
    growing = {Path(file.path) for file in opened if _can_write(file.fd)}
    saved = {name: path for name, path in files_in(folder.model).items() if path.resolve() not in growing}
    files = {f"{folder.model.name}/{name}": path for name, path in saved.items()}
    if folder.dev_spans.is_file():
        files[folder.dev_spans.name] = folder.dev_spans
    if files:
        TrialChecksums(files=checksums_of(files)).write(folder.checksums)


def _can_write(descriptor: int) -> bool:
    """Tells whether a file is open for writing, by writing nothing to it. psutil gives a file's mode only on Linux."""
    try:
        os.write(descriptor, b"")
    except OSError:
        return False
    return True


def find_damage(folder: TrialFolder, part: Path) -> str | None:
    """Says what has changed in `part`, which is a file or a folder of the trial. A trial without checksums passes."""
    try:
        listed = TrialChecksums.read_if_present(folder.checksums)
    except NewerFormat:
        raise
    except InputError as error:
        raise Damaged(f"{error} Or delete it, and the trial's files are used unchecked.") from error
    fault = listed.first_fault(folder.path, lambda name: (folder.path / name).is_relative_to(part)) if listed else None
    return str(fault) if fault else None


def check_saved(model: Path) -> None:
    """Raises Damaged if the folder is a trial's model, and is not as the trial saved it."""
    if fault := find_damage(TrialFolder(model.parent), model):
        raise Damaged(f"{fault}, so this model cannot be used. Restore it from a copy, or train under another --name.")
