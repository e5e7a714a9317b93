"""Puts an export where the user asked for it, and deletes no file but those of an earlier export."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pipeline.outputs import DRAFTS, check_creatable, draft_beside
from pipeline.store.locks import trying_lock
from trainables.core.checksums import files_in, is_litter
from trainables.core.errors import InputError
from trainables.core.storage import atomic_write
from trainables.inference.model_folders import MANIFEST, Manifest


def check_destination(folder: Path, overwrite: bool) -> None:
    """Raises InputError unless the folder is new, is empty or, with `overwrite`, holds an earlier export."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is a file, which --overwrite does not replace either. Name a folder.")
    check_creatable(folder / MANIFEST)
    if not folder.is_dir() or all(entry.match(DRAFTS) or is_litter(entry) for entry in folder.iterdir()):
        return
    try:
        Manifest.read(folder)
    except InputError as error:
        raise InputError(
            f"{folder} holds files and is not an export that this Spantune can read, so even --overwrite leaves it "
            "alone. Name a new or empty folder."
        ) from error
    if not overwrite:
        raise InputError(f"{folder} holds an export. Choose another name, or pass --overwrite to replace it.")


@contextmanager
def filling(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yields an empty draft folder to write an export to. Until the export is whole, `folder` stays as it was."""
    draft = draft_beside(folder / MANIFEST if folder.is_dir() else folder)
    for place in {folder.parent, draft.parent}:
        _clear_abandoned(place)
    new_parents = [each for each in draft.parents if not each.exists()]
    try:
        with ExitStack() as held, atomic_write(folder, draft, _put_in_place):
            with _locking(draft.parent):  # No other export may meet the draft before it is locked.
                draft.mkdir()
                held.enter_context(_locking(draft))
            yield draft
            check_destination(folder, overwrite)  # It may have changed meanwhile.
    finally:
        for parent in new_parents:
            with suppress(OSError):  # Only an empty folder goes.
                parent.rmdir()


def _clear_abandoned(parent: Path) -> None:
    """Removes the drafts of killed exports. A living export holds a lock on its draft."""
    with _locking(parent) as is_alone:
        for draft in parent.glob(f"{DRAFTS}/"):
            with _locking(draft, tries=1) as is_abandoned, suppress(OSError):
                if is_abandoned and (is_alone or any(draft.iterdir())):
                    shutil.rmtree(draft)  # This refuses a link.


@contextmanager
def _locking(folder: Path, tries: int = 50) -> Iterator[bool]:
    """Tries to lock a folder, and yields whether it could. Windows and some network disks lock no folders.

    The lock is on the folder itself, as a lock file would lie among the user's. Another program may hold it too.
    """
    is_locked = False
    with ExitStack() as stack:
        with suppress(OSError):
            is_locked = stack.enter_context(trying_lock(folder, tries))
        yield is_locked


def _put_in_place(draft: Path, folder: Path) -> None:
    """Renames the draft to a new folder, or moves its files into an existing one.

    An existing folder may be a mount point or a shell's current folder, so it is not replaced itself. At every step its
    manifest lists all of the model's files, so that `--overwrite` mends what a kill leaves.
    """
    if not folder.is_dir():
        draft.rename(folder)
        return
    new, present = files_in(draft), files_in(folder)
    old = present.keys() & Manifest.read(folder).files if MANIFEST in present else set()
    # The disk is asked, because it may ignore the case of names.
    if own := sorted(name for name in new.keys() - old - {MANIFEST} if (folder / name).is_file()):
        raise InputError(
            f"{folder / own[0]} is no part of the earlier export, and the new one needs its name. Move it."
        )
    for name in old:
        present[name].unlink()
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):  # Only an empty folder goes.
                (folder / parent).rmdir()
    new.pop(MANIFEST).replace(folder / MANIFEST)
    for name, file in new.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.replace(folder / name)
