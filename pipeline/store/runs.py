"""A home, which is the folder that holds a user's runs, and where each run's files lie."""

import os
import unicodedata
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import regex

from pipeline.formatting import counted
from pipeline.notices import warn
from pipeline.store.locks import trying_lock
from pipeline.store.record import RunRecord
from trainables.core.cache import cache_fault
from trainables.core.checksums import check_saved
from trainables.core.errors import Damaged, InputError, printable, suggest
from trainables.core.files import folded
from trainables.core.stage import TrialFolder
from trainables.core.storage import atomic_write
from trainables.datasets.dataset import Dataset

# Many scripts write a letter with marks and joiners.
RUN_NAME = regex.compile(r"[\p{L}\p{N}_][\p{L}\p{N}\p{M}\u200c\u200d_.+ -]{0,99}")
OWNER = ".home"
MOST_NAME_BYTES = 200
"""A file's name may have 255 bytes, and those of a run's trials, report and export add to its own."""


def sqlite_uri(path: Path) -> str:
    """Returns the SQLAlchemy address of an SQLite file."""
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")


class RunInUse(InputError):
    """Another process is driving the run."""


@dataclass(frozen=True)
class Home:
    """The folder that holds runs and their MLflow database."""

    path: Path

    @property
    def tracking_uri(self) -> str:
        """The address of the home's own MLflow database."""
        return sqlite_uri(self.path / "mlflow.db")

    @property
    def default_storage(self) -> Path:
        """The folder of the cache and the models, unless `--storage` names another."""
        return self.path / "storage"

    def run_folder(self, name: str) -> Path:
        """Returns the folder of a run's record and study."""
        return self.path / "runs" / self.run_name(name)

    def run_name(self, typed: str) -> str:
        """Checks a run's name, and returns it as it is stored.

        An accent is the same, be it one character or two. So is a letter's case on a disk that ignores it, as on macOS.
        """
        if RUN_NAME.fullmatch(typed) and os.path.lexists(self.path / "runs" / typed / "run.json"):
            stored = [path.name for path in (self.path / "runs").iterdir()]
            return typed if typed in stored else {folded(name): name for name in stored}.get(folded(typed), typed)
        name = unicodedata.normalize("NFC", typed)
        if not RUN_NAME.fullmatch(name):
            raise InputError(
                f"'{printable(name)}' cannot name a run. Give --name up to 100 letters, digits, spaces and . _ + -, "
                "beginning with a letter or digit."
            )
        if len(name.encode()) > MOST_NAME_BYTES:
            raise InputError(
                f"'{name}' is too long to name a run: it takes {len(name.encode())} bytes, and a name may take "
                f"{MOST_NAME_BYTES}. Give a shorter --name."
            )
        return name

    def open_run(self, name: str) -> "Run | None":
        """Returns the run of this name, or None if there is none."""
        name = self.run_name(name)
        path = self.run_folder(name) / "run.json"
        # It is looked for first, because a new run writes run.json before it.
        has_trials = path.with_name("study.db").exists()
        if path.exists():
            return Run(self, name, RunRecord.read(path))
        if has_trials:
            raise Damaged(
                f"{path} is missing, and nothing else says what the trials beside it were run on. Restore it from a "
                "copy, pass another --name, or free this name with `spantune remove`."
            )
        return None

    def run_names(self) -> list[str]:
        """Returns the runs' names, the one worked on last at the end. A run that lost its run.json is among them."""
        files = {
            path.parent.name: path for each in ("study.db", "run.json") for path in self.path.glob(f"runs/*/{each}")
        }
        return sorted(files, key=lambda name: files[name].stat().st_mtime_ns)

    def find_run(self, name: str | None) -> "Run":
        """Returns the run of this name, or with no name the one that was worked on last. Raises if there is none."""
        names = self.run_names()
        if not names:
            raise InputError(f"{self.path}: holds no runs. Start one with `spantune search`, or name another --home.")
        if name and name not in names:
            name = unicodedata.normalize("NFC", name)
        run = self.open_run(name or names[-1]) if name is None or name in names else None
        if run is None:
            raise InputError(f"{self.path}: no run is named '{printable(str(name))}'. {suggest(str(name), names)}")
        return run

    def lock_run(self, name: str) -> AbstractContextManager[object]:
        """Keeps other processes from driving this run until the returned context ends. Raises RunInUse if one does."""
        from filelock import FileLock, Timeout

        folder = self.run_folder(name)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(folder / "driver.lock").acquire(timeout=0.2)  # This outlasts a look by `has_driver`.
        except Timeout as error:
            raise RunInUse(
                f"run '{name}' is in use by another process. Wait for it, or pass another --name."
            ) from error


@dataclass(frozen=True)
class Run:
    """One search or training in a home: its record, and the places of its study, its questions and its models."""

    home: Home
    name: str
    record: RunRecord

    @property
    def study_file(self) -> Path:
        """The SQLite file of the run's Optuna studies."""
        return self.home.run_folder(self.name) / "study.db"

    @property
    def storage(self) -> Path:
        """The folder of the run's cache and models. They go to the default place when a home leaves its cluster."""
        default = self.home.default_storage
        if not self.record.storage:
            return default
        named = Path(self.record.storage)
        was_moved = not os.path.lexists(named / self._trials) and (default / self._trials).is_dir()
        return default if was_moved else named

    @property
    def _trials(self) -> Path:
        return Path("trials", f"{self.name}-{self.record.id}")

    @property
    def data_description(self) -> str:
        """The run's data as screens name it."""
        text = "the bundled SAMPLE (model-written, not SQuAD)" if self.record.is_sample else self.record.data_label
        limit = self.record.definition.max_questions
        return f"{text}, at most {counted(limit, 'question')} a split" if limit else text

    @property
    def dataset(self) -> Dataset:
        """The questions that the run began with, in the cache or else in its own copy. Both may be gone or damaged."""
        present = [each for each in (self.storage / "cache" / self.data_copy.name, self.data_copy) if each.exists()]
        sound = (each for each in present if not cache_fault(each))
        return Dataset(next(sound, present[0] if present else self.data_copy))

    @cached_property
    def has_questions(self) -> bool:
        """Whether the run's questions can be read. It warns if they are there but damaged."""
        folder = self.dataset.folder
        fault = cache_fault(folder)
        if fault and folder.exists():
            warn(f"{fault}, so the questions of run '{self.name}' are not used. Its command mends that.")
        return not fault

    @property
    def trials_folder(self) -> Path:
        """The folder that holds the files of all the run's trials."""
        return self.storage / self._trials

    @property
    def data_copy(self) -> Path:
        """The run's own copy of its questions, which outlives the cache."""
        return self.trials_folder / ".data" / self.record.definition.data

    def claim_storage(self) -> None:
        """Notes in a storage outside the home whose the models are, as a copy of the home shares that storage."""
        if self.storage != self.home.default_storage:
            with atomic_write(self.trials_folder / OWNER) as draft:
                draft.write_bytes(os.fsencode(self.home.path.absolute()))

    def storage_owner(self) -> Home | None:
        """Returns the home that last searched with the run's storage."""
        file = self.trials_folder / OWNER
        return Home(Path(os.fsdecode(file.read_bytes()))) if file.exists() else None

    def trial_folder(self, study: str, number: int) -> TrialFolder:
        """Returns the folder of one trial's files."""
        return TrialFolder(self.trials_folder / study / str(number))

    def has_driver(self) -> bool:
        """Says whether a process is driving the run now. It writes nothing, as the home may be read-only."""
        try:
            # The further tries outlast another process's look.
            with trying_lock(self.home.run_folder(self.name) / "driver.lock", tries=3) as is_free:
                return not is_free
        except OSError:
            return False

    def existing_model(self, study: str, number: int) -> Path:
        """Returns a trial's model folder. Raises unless the model is as the trial saved it."""
        model = self.trial_folder(study, number).model
        if not model.is_dir():
            raise InputError(f"{model}: the winner's model is gone. Restore it, or start again under another --name.")
        check_saved(model)
        return model

    def save(self) -> None:
        """Writes run.json."""
        self.record.write(self.home.run_folder(self.name) / "run.json")
