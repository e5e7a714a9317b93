"""Copies a user's own stages to where workers can import them."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from trainables.core.storage import cached, file_fingerprint, fingerprint


def stage_files(folder: Path | None, stages: Iterable[str]) -> list[Path]:
    """The modules beside the search file, and the packages there that a stage names. None if it names neither."""
    names = {stage.partition(":")[0].partition(".")[0] for stage in stages if ":" in stage}
    if folder is None or not any((folder / name).is_dir() or (folder / f"{name}.py").is_file() for name in names):
        return []
    packages = {path.parent for path in folder.glob("*/__init__.py")} | {folder / name for name in names}
    return sorted([*folder.glob("*.py"), *(file for package in packages for file in package.rglob("*.py"))])


def copy_files(files: Iterable[Path], folder: Path, target: Path) -> None:
    for file in files:
        copy = target / file.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def shared_copy(folder: Path | None, stages: Iterable[str], cache: Path) -> Path | None:
    if folder is None or not (files := stage_files(folder, stages)):
        return None
    key = fingerprint({str(file.relative_to(folder)): file_fingerprint(file) for file in files})
    return cached(cache / f"stages-{key}", lambda draft: copy_files(files, folder, draft))
