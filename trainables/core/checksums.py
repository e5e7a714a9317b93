"""Tells whether stored files are still what they were."""

import hashlib
import json
import time
import zipfile
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

SETTLED_SECONDS = 2
"""A file's times are coarse, so one that changed more lately than this may change again without showing it."""


def file_fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def files_in(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def checksums_of(files: Mapping[str, Path]) -> dict[str, str]:
    return {name: _once(file_fingerprint, path) for name, path in files.items()}


def first_changed(folder: Path, checksums: Mapping[str, str]) -> str | None:
    """Says which of these files is missing or damaged, if any is."""
    for name, expected in checksums.items():
        try:
            if _once(file_fingerprint, folder / name) != expected:
                return f"{folder / name} is damaged"
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return f"{folder / name} is missing"
    return None


def first_unreadable(folder: Path) -> str | None:
    """For a folder that was stored without checksums. It finds only what breaks a file's format."""
    return next((f"{path} is damaged" for path in files_in(folder).values() if not _once(_parses, path)), None)


def _parses(path: Path) -> bool:
    import numpy as np  # these are slow to import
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
    except Exception:  # each library has errors of its own
        return False
    return True


def _once(read: Callable[[Path], Result], path: Path) -> Result:
    """Every trial checks the same large files, so a process reads one again only once it has been written to."""
    status = path.stat()
    if time.time() - status.st_ctime < SETTLED_SECONDS:
        return read(path)
    return _remembered(read, path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=1024)
def _remembered(read: Callable[[Path], Any], path: Path, _state: tuple[int, ...]) -> Any:
    return read(path)
