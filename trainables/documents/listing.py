"""Lists the files of a folder of documents."""

import os
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from trainables.core.errors import InputError, printable_errors
from trainables.core.files import unreadable
from trainables.documents.reading import KNOWN

HIDDEN = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")
"""How the names begin of the files that systems and editors leave beside documents."""


class Listing(NamedTuple):
    """What a folder and its subfolders hold, by path from `root`."""

    root: Path
    files: dict[str, os.stat_result]
    skipped: dict[str, str]
    """Why each entry that is no file to open is passed over."""


@printable_errors()
def list_documents(path: Path) -> Listing:
    """Lists the files at any depth of a folder, hidden ones aside, or else the one file that `path` is."""
    try:
        if path.is_file():
            return Listing(path.parent, {path.name: path.stat()}, {})
        if not path.is_dir():
            raise InputError(f"{path}: no such folder. Name a folder of {KNOWN} files.")
        listing = Listing(path, {}, {})
        _add_folder(listing, "")
    except OSError as error:
        raise unreadable(path, error) from error
    return listing


def _add_folder(listing: Listing, prefix: str) -> None:
    with os.scandir(listing.root / prefix) as found:
        entries = sorted((each for each in found if not each.name.startswith(HIDDEN)), key=lambda each: each.name)
    for entry in entries:
        name = prefix + entry.name
        try:
            status = entry.stat()
            if S_ISREG(status.st_mode):
                listing.files[name] = status
            elif not S_ISDIR(status.st_mode):
                listing.skipped[name] = "not a regular file"
            elif entry.is_symlink():
                listing.skipped[name] = "a link to a folder. Copy its files here"
            else:
                _add_folder(listing, f"{name}/")
        except OSError as error:
            listing.skipped[name] = f"cannot be opened ({error.strerror})"
