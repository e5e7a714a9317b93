"""The checksums of what a trial saved. They lie beside its model, as the model's content is a key."""

from pathlib import Path

from trainables.core.checksums import checksums_of, files_in, first_changed
from trainables.core.errors import Damaged, InputError, NewerFormat
from trainables.core.formats import CHECKSUMS_FORMAT
from trainables.core.stage import TrialFolder
from trainables.core.storage import read_record, reading, write_record


def seal(folder: TrialFolder) -> None:
    import psutil  # slow to import, and input errors must be quick

    # A stage's log may still be open, and grow.
    growing = {Path(file.path) for file in psutil.Process().open_files() if getattr(file, "mode", "r") != "r"}
    saved = {name: path for name, path in files_in(folder.model).items() if path.resolve() not in growing}
    files = {f"{folder.model.name}/{name}": path for name, path in saved.items()}
    if folder.dev_spans.is_file():
        files[folder.dev_spans.name] = folder.dev_spans
    if files:
        write_record(folder.checksums, CHECKSUMS_FORMAT, {"files": checksums_of(files)})


def fault_in(folder: TrialFolder, part: Path) -> str | None:
    """Says what has changed in `part`, a file or a folder of the trial. One that has no checksums passes."""
    if not folder.checksums.exists():
        return None
    try:
        record = read_record(folder.checksums, CHECKSUMS_FORMAT)
        with reading(folder.checksums):
            listed = {name: x for name, x in record["files"].items() if (folder.path / name).is_relative_to(part)}
    except NewerFormat:
        raise
    except InputError as error:
        raise Damaged(f"{error} Or delete it, and the trial's files are used unchecked.") from error
    return first_changed(folder.path, listed)


def check_saved(model: Path) -> None:
    """Raises if this is a trial's model, and not as the trial saved it."""
    if fault := fault_in(TrialFolder(model.parent), model):
        raise Damaged(f"{fault}, so this model cannot be used. Restore it from a copy, or train under another --name.")
