"""Writes files and folders so that a kill never leaves a part of a new one, and stores records as JSON."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from trainables.core.errors import InputError
from trainables.core.upgrades import Format, Json


class Record(BaseModel):
    """The content of a stored JSON file. A subclass names its `stored_as` format and declares its fields.

    The fields are written in the order of their declaration, after `format`. Unknown keys are ignored on reading.
    """

    model_config = ConfigDict(defer_build=True)

    stored_as: ClassVar[Format]
    file_name: ClassVar[str] = ""
    """The name of the file, if it is always the same. `read` and `write` then take the folder that holds it."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a file of this release or an earlier one. Raises InputError if it is missing, damaged or newer."""
        stored = read_record(path / cls.file_name, cls.stored_as)
        stored.pop("format", None)
        with reading(path / cls.file_name):
            return cls.model_validate(stored)

    @classmethod
    def read_if_present(cls, path: Path) -> Self | None:
        """Reads the file as `read` does, but returns None if there is no such file."""
        return cls.read(path) if (path / cls.file_name).exists() else None

    def write(self, path: Path) -> None:
        """Writes the file atomically, in today's format."""
        write_record(path / self.file_name, self.stored_as, self.model_dump())


def read_record(path: Path, form: Format) -> Json:
    """Returns a file's JSON, with its fields upgraded to today's format."""
    with reading(path):
        stored = json.loads(path.read_bytes())
        form.check(int(stored["format"]), path)
        return form.upgrade(stored)


def write_record(path: Path, form: Format, record: Mapping[str, Any]) -> None:
    """Writes JSON atomically, with its `format`. Models are keyed by these bytes, so the layout stays."""
    with atomic_write(path) as draft:
        draft.write_text(json.dumps({"format": form.version, **record}, indent=1), encoding="utf-8", newline="\n")


@contextmanager
def reading(place: Path | str) -> Iterator[None]:
    """Turns a stored field that is absent or of the wrong type into a message that names its file."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{place}: missing or damaged ({_cause(error)[:200]}). Restore it from a copy.") from error


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return ": ".join([*map(str, first["loc"]), first["msg"]])
    return " ".join(str(error).split())


def _replace(draft: Path, target: Path) -> None:
    if target.is_dir():
        remove(target)
    draft.replace(target)


@contextmanager
def atomic_write(
    target: Path, draft: Path | None = None, commit: Callable[[Path, Path], None] = _replace
) -> Iterator[Path]:
    """Yields a path to write a file or folder to, which takes the place of `target` only once it is whole.

    The default `draft` suits one writer at a time: its name is fixed, so the next writer clears a killed one's remains.
    `commit(draft, target)` puts the draft in place. By default it replaces whatever is there, even a folder.
    """
    draft = draft or draft_of(target)
    draft.parent.mkdir(parents=True, exist_ok=True)
    remove(draft)
    try:
        yield draft
        _flush(draft)
        commit(draft, target)
    finally:
        with suppress(OSError):  # A draft that stays is harmless, and an error here would hide the real one.
            remove(draft)


def draft_of(target: Path) -> Path:
    """Returns the hidden path beside `target` at which it is written before it is renamed."""
    return target.with_name(f".{target.name}.draft")


def _flush(path: Path) -> None:
    """Forces the content to disk, or a machine that loses power could keep the rename but not the content."""
    for file in (each for each in (path, *path.rglob("*")) if each.is_file()):
        # Windows flushes only a file that is open for writing.
        with file.open("r+b" if sys.platform == "win32" else "rb") as opened:
            os.fsync(opened.fileno())


def remove(path: Path) -> None:
    """Deletes a file, a link or a whole folder, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def link_folder(source: Path, target: Path) -> None:
    """Copies a folder by hard links where the disk allows. That is safe because no stored file is ever changed."""

    def link(file: str, copy: str) -> None:
        try:
            os.link(file, copy)
        except OSError:
            shutil.copy2(file, copy)

    shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True)
