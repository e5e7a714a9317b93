"""Copies a user's own stages to where workers can import them."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from trainables.core.storage import cached, file_fingerprint, fingerprint


def stage_files(folder: Path | None, stages: Iterable[str]) -> list[Path]:
    """Returns the modules and packages beside a search file, or nothing if none of its stages is among them."""
    names = {stage.partition(":")[0].partition(".")[0] for stage in stages if ":" in stage}
    if folder is None or not any((folder / name).is_dir() or (folder / f"{name}.py").is_file() for name in names):
        return []
    packages = {path.parent for path in folder.glob("*/__init__.py")} | {folder / name for name in names}
    return sorted([*folder.glob("*.py"), *(file for package in packages for file in package.rglob("*.py"))])


def copy_files(files: Iterable[Path], folder: Path, target: Path) -> None:
    """Copies files from below `folder` to the same places below `target`."""
    for file in files:
        copy = target / file.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def shared_copy(folder: Path | None, stages: Iterable[str], cache: Path) -> Path | None:
    """Copies the user's own stages into the shared cache, and returns their folder there, or None if there are none."""
    if folder is None or not (files := stage_files(folder, stages)):
        return None
    key = fingerprint({str(file.relative_to(folder)): file_fingerprint(file) for file in files})
    return cached(cache / f"stages-{key}", lambda draft: copy_files(files, folder, draft))
