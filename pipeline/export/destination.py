"""Puts an export where the user asked for it, and deletes no file but those of an earlier export."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.outputs import DRAFTS, check_creatable, draft_beside
from trainables.core.errors import InputError
from trainables.inference.manifest import MANIFEST, files_in, listed_files


def check_destination(folder: Path, overwrite: bool) -> None:
    """It may be new or empty or, with `overwrite`, an export."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is a file, which --overwrite does not replace either. Name a folder.")
    check_creatable(folder / MANIFEST)
    if not folder.is_dir() or all(entry.match(DRAFTS) for entry in folder.iterdir()):
        return
    try:
        listed_files(folder)
    except InputError as error:
        raise InputError(
            f"{folder} holds files and is not an export that this Spantune can read, so even --overwrite leaves it "
            "alone. Name a new or empty folder."
        ) from error
    if not overwrite:
        raise InputError(f"{folder} holds an export. Choose another name, or pass --overwrite to replace it.")


@contextmanager
def filling(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yields a draft to write to. Until that is whole, `folder` stays as it was."""
    draft = draft_beside(folder / MANIFEST if folder.is_dir() else folder)
    _clear_abandoned(draft.parent)
    new_parents = [each for each in draft.parents if not each.exists()]
    draft.mkdir(parents=True)
    held = os.open(draft, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network disks have no locks
            fcntl.flock(held, fcntl.LOCK_EX)
        yield draft
        check_destination(folder, overwrite)  # it may have changed meanwhile
        if folder.is_dir():  # it may be a mount point or a shell's current folder, so it is not replaced itself
            _move_into(draft, folder)
        else:
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        os.close(held)
        for parent in new_parents:
            with suppress(OSError):  # unless it is empty
                parent.rmdir()


def _clear_abandoned(parent: Path) -> None:
    """Removes the drafts of killed exports. A living export holds a lock on its draft before it writes there."""
    for draft in parent.glob(DRAFTS):
        with suppress(OSError):
            held = os.open(draft, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if any(draft.iterdir()):
                    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(draft)
            finally:
                os.close(held)


def _move_into(draft: Path, folder: Path) -> None:
    """At every step the manifest lists all of the model's files, so that `--overwrite` mends what a kill leaves."""
    new, present = files_in(draft), files_in(folder)
    old = present.keys() & listed_files(folder) if MANIFEST in present else set()
    if own := sorted(new.keys() & present.keys() - old - {MANIFEST}):
        raise InputError(
            f"{folder / own[0]} is no part of the earlier export, and the new one needs its name. Move it."
        )
    for name in old:
        present[name].unlink()
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):  # unless it is empty
                (folder / parent).rmdir()
    new.pop(MANIFEST).replace(folder / MANIFEST)
    for name, file in new.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.replace(folder / name)
