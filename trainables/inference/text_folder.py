"""A folder of text files as documents, and a text file as questions."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn

from trainables.core.errors import InputError, printable_errors
from trainables.core.files import unreadable
from trainables.core.limits import check_context_length
from trainables.core.text import read_text
from trainables.datasets.examples import Context, Question, Split

SUFFIXES = (".txt", ".text", ".md", ".markdown")


class TextFiles(NamedTuple):
    """What a folder holds, by paths in the folder, subfolders included. Hidden files and folders are left out."""

    read: dict[str, Path]
    skipped: list[str]
    """The files that are not plain text, and the links to other folders."""


@printable_errors()
def text_files(folder: Path) -> TextFiles:
    """Finds the documents in a folder."""

    def refuse(error: OSError) -> NoReturn:
        raise unreadable(Path(error.filename), error)

    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Name a folder of .txt or .md files.")
    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
        found += [path for name in folders if (path := Path(parent, name)).is_symlink()]
    named = {path.relative_to(folder).as_posix(): path for path in sorted(found)}
    read = {name: path for name, path in named.items() if name.lower().endswith(SUFFIXES) and not path.is_dir()}
    if not read:
        raise InputError(f"{folder}: holds no .txt or .md file. Save the documents there as plain text.")
    return TextFiles(read, [name for name in named if name not in read])


@printable_errors()
def read_documents(files: Mapping[str, Path], encoding: str | None) -> dict[str, str]:
    documents = {}
    for name, path in files.items():
        documents[name] = read_text(path, encoding)
        check_context_length(documents[name], str(path))
    if not any(map(str.strip, documents.values())):
        raise InputError("all of the documents are empty. Name a folder whose files hold text.")
    return documents


@printable_errors()
def read_questions(path: Path, encoding: str | None) -> Split:
    """One on each line that is not blank. They have no context, and are numbered as the rows of a table are."""
    lines = [line for line in read_text(path, encoding).split("\n") if line.strip()]
    if not lines:
        raise InputError(f"{path}: holds no questions. Write one on each line.")
    return Split([Context("", "")], [Question(f"row-{number}", line, 0) for number, line in enumerate(lines)])
