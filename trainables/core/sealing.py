"""The checksums of what a trial saved. They lie beside its model, as the model's content is a key."""

from pathlib import Path

from trainables.core.checksums import Checksums, checksums_of, files_in
from trainables.core.errors import Damaged, InputError, NewerFormat
from trainables.core.stage import TrialFolder
from trainables.core.upgrades import CHECKSUMS_FORMAT


class TrialChecksums(Checksums):
    """The checksums of what a trial saved. They lie beside its model, because the model's content is a key."""

    stored_as = CHECKSUMS_FORMAT


def seal(folder: TrialFolder) -> None:
    """Records the checksums of a finished trial's model and of its answers on dev."""
    import psutil  # It is slow to import, and input errors must be quick.

    # A stage's log may still be open, and grow.
    growing = {Path(file.path) for file in psutil.Process().open_files() if getattr(file, "mode", "r") != "r"}
    saved = {name: path for name, path in files_in(folder.model).items() if path.resolve() not in growing}
    files = {f"{folder.model.name}/{name}": path for name, path in saved.items()}
    if folder.dev_spans.is_file():
        files[folder.dev_spans.name] = folder.dev_spans
    if files:
        TrialChecksums(files=checksums_of(files)).write(folder.checksums)


def fault_in(folder: TrialFolder, part: Path) -> str | None:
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
    if fault := fault_in(TrialFolder(model.parent), model):
        raise Damaged(f"{fault}, so this model cannot be used. Restore it from a copy, or train under another --name.")
