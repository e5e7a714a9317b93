"""Files that a command writes for the user: never over another unasked, and never half written."""

import os
import shutil
import uuid
from pathlib import Path

from trainables.core.errors import InputError
from trainables.core.storage import atomic_write

DRAFTS = ".spantune-*.partial"


def check_writable(path: Path, overwrite: bool) -> None:
    """Raises InputError unless a file may be written here. Call it before the work, so a bad path costs no time."""
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where this may not look
        raise InputError(f"{path} is a folder, which --overwrite does not replace either. Name a file.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite to replace it.")
    if os.path.exists(path) and not (path.is_file() and os.access(path, os.W_OK)):  # noqa: PTH110
        raise InputError(f"{path} cannot be written, even with --overwrite: it is read-only or no ordinary file.")
    check_creatable(path)


def check_creatable(path: Path) -> None:
    """Raises InputError unless the nearest existing folder above the path can be written to."""
    nearest = next(folder for folder in Path(os.path.realpath(path)).parents if os.path.lexists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        reason = "is read-only" if nearest.is_dir() else "is not a folder"
        raise InputError(f"{path} cannot be written, even with --overwrite: {nearest} {reason}. Choose another place.")


def write_text(path: Path, text: str) -> None:
    """Writes a file atomically, as UTF-8. A link is followed, as the shell's `>` would."""
    path = Path(os.path.realpath(path))
    with atomic_write(path, draft_beside(path), _replace_keeping_mode) as draft:
        draft.write_bytes(text.encode("utf-8", errors="backslashreplace"))  # JSON input can hold lone surrogates.


def _replace_keeping_mode(draft: Path, path: Path) -> None:
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


def draft_beside(path: Path) -> Path:
    """Returns an unused name beside the path, so on the same disk, which a rename needs."""
    return path.with_name(DRAFTS.replace("*", uuid.uuid4().hex))
