"""A home and the runs in it."""

import fcntl
import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import regex

from pipeline.notices import warn
from pipeline.store.definition import RunDefinition
from trainables.core.errors import Damaged, InputError, printable, suggest
from trainables.core.formats import RUN_FORMAT
from trainables.core.sealing import check_saved
from trainables.core.stage import TrialFolder
from trainables.core.storage import cache_fault, publishing, read_record, reading, write_record
from trainables.datasets.dataset import Dataset

# Many scripts write a letter with marks and joiners.
RUN_NAME = regex.compile(r"[\p{L}\p{N}_][\p{L}\p{N}\p{M}\u200c\u200d_.+ -]{0,99}")
OWNER = ".home"
MOST_NAME_BYTES = 200
"""A file's name may have 255, and those of a run's trials, report and export add to its own."""


def sqlite_uri(path: Path) -> str:
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")


@dataclass
class RunRecord:
    """The content of run.json."""

    id: str
    definition: RunDefinition
    data_label: str
    data_counts: dict[str, dict[str, int]]
    storage: str | None
    """None for the default, so that a home can be moved."""
    studies: dict[str, str] = field(default_factory=dict)
    """Each phase's current study."""
    test_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """By "study/trial", for each trial that has been the winner."""
    out_of_time: dict[str, int] = field(default_factory=dict)
    """The studies that `--hours` ended, with the number of trials that was asked for."""
    verdict: dict[str, Any] = field(default_factory=dict)
    warm_start: dict[str, Any] = field(default_factory=dict)
    """The earlier `run`, and the `points` that each phase takes from it."""
    tracking_uri: str | None = None
    """The last one that was asked for, without its password."""
    built_in: dict[str, str] | None = None
    """The name and text of the built-in search that it began with, if any. None for a run begun in format 1."""
    data_revision: str | None = None
    """The commit of a hub data set."""
    tries_ensemble: bool = False
    """Whether an ensemble of the best trials is a last candidate."""
    final: dict[str, Any] = field(default_factory=dict)
    """A kept refit or ensemble: its `kind`, its `study`, the `trials` behind it and the `winners` that it followed."""
    best_input: str | None = None
    """The key of the best model that the last phase began with, such as a classifier's solver, if it has one."""

    @classmethod
    def read(cls, path: Path) -> "RunRecord":
        stored = read_record(path, RUN_FORMAT)
        with reading(path):
            return cls(
                id=stored["id"],
                definition=RunDefinition.from_stored(stored["definition"]),
                data_label=printable(stored["data_label"]),
                data_counts=stored["data_counts"],
                storage=stored["storage"],
                studies=stored["studies"],
                test_scores=stored["test_scores"],
                out_of_time=stored["out_of_time"],
                verdict=stored["verdict"],
                warm_start=stored["warm_start"],
                tracking_uri=stored["tracking_uri"],
                built_in=None if stored["format"] == 1 else stored["built_in"],
                data_revision=stored.get("data_revision"),
                tries_ensemble=stored.get("tries_ensemble", False),
                final=stored.get("final", {}),
                best_input=stored.get("best_input"),
            )

    def write(self, path: Path) -> None:
        write_record(path, RUN_FORMAT, vars(self) | {"definition": self.definition.to_stored()})

    @property
    def is_sample(self) -> bool:
        return self.data_label == "sample"

    @property
    def has_test(self) -> bool:
        """Whether there is a test split to score on. One with no answer at all has had them withheld."""
        test = self.data_counts.get("test")
        return test is not None and test["unanswerable"] < test["questions"]


class RunInUse(InputError):
    pass


@dataclass(frozen=True)
class Home:
    path: Path

    @property
    def tracking_uri(self) -> str:
        return sqlite_uri(self.path / "mlflow.db")

    @property
    def default_storage(self) -> Path:
        return self.path / "storage"

    def run_folder(self, name: str) -> Path:
        return self.path / "runs" / self.run_name(name)

    def run_name(self, typed: str) -> str:
        """The name as it is stored: an accent is the same, be it one character with its letter or two."""
        if RUN_NAME.fullmatch(typed) and os.path.lexists(self.path / "runs" / typed / "run.json"):
            return typed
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
        """The run that was worked on last comes last. One that has lost its run.json is among them."""
        files = {
            path.parent.name: path for each in ("study.db", "run.json") for path in self.path.glob(f"runs/*/{each}")
        }
        return sorted(files, key=lambda name: files[name].stat().st_mtime_ns)

    def find_run(self, name: str | None) -> "Run":
        """With no name, the run that was worked on last."""
        names = self.run_names()
        if not names:
            raise InputError(f"{self.path}: holds no runs. Start one with `spantune search`, or name another --home.")
        if name and name not in names:
            name = unicodedata.normalize("NFC", name)
        run = self.open_run(name or names[-1]) if name is None or name in names else None
        if run is None:
            raise InputError(f"{self.path}: no run is named '{printable(str(name))}'. {suggest(str(name), names)}")
        return run

    @contextmanager
    def lock_run(self, name: str) -> Iterator[None]:
        from filelock import FileLock, Timeout

        folder = self.run_folder(name)
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "driver.lock", timeout=0.2)  # outlasts a `has_driver` of another process
        try:
            lock.acquire()
        except Timeout as error:
            raise RunInUse(
                f"run '{name}' is in use by another process. Wait for it, or pass another --name."
            ) from error
        try:
            yield
        finally:
            lock.release()


@dataclass(frozen=True)
class Run:
    home: Home
    name: str
    record: RunRecord

    @property
    def study_file(self) -> Path:
        return self.home.run_folder(self.name) / "study.db"

    @property
    def storage(self) -> Path:
        """Its files are also found in the default place, to which they go when a home leaves its cluster."""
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
        text = "the bundled SAMPLE (model-written, not SQuAD)" if self.record.is_sample else self.record.data_label
        limit = self.record.definition.max_questions
        return f"{text}, at most {limit:,} questions a split" if limit else text

    @property
    def dataset(self) -> Dataset:
        """The questions that it began with: in the cache, or else the run's own copy. Both may be gone or damaged."""
        present = [each for each in (self.storage / "cache" / self.data_copy.name, self.data_copy) if each.exists()]
        sound = (each for each in present if not cache_fault(each))
        return Dataset(next(sound, present[0] if present else self.data_copy))

    @cached_property
    def has_questions(self) -> bool:
        """For those who can do without them. It warns if they are there but damaged."""
        folder = self.dataset.folder
        fault = cache_fault(folder)
        if fault and folder.exists():
            warn(f"{fault}, so the questions of run '{self.name}' are not used. Its command mends that.")
        return not fault

    @property
    def trials_folder(self) -> Path:
        return self.storage / self._trials

    @property
    def data_copy(self) -> Path:
        return self.trials_folder / ".data" / self.record.definition.data

    def claim_storage(self) -> None:
        """A storage outside the home is not copied with it, so a copy of the home must know whose the models are."""
        if self.storage != self.home.default_storage:
            with publishing(self.trials_folder / OWNER) as draft:
                draft.write_bytes(os.fsencode(self.home.path.absolute()))

    def storage_owner(self) -> Home | None:
        """The home that last searched with it."""
        file = self.trials_folder / OWNER
        return Home(Path(os.fsdecode(file.read_bytes()))) if file.exists() else None

    def trial_folder(self, study: str, number: int) -> TrialFolder:
        return TrialFolder(self.trials_folder / study / str(number))

    def has_driver(self) -> bool:
        try:
            with self.home.lock_run(self.name):
                return False
        except RunInUse:
            return True
        except OSError:  # in a read-only home
            return _is_locked(self.home.run_folder(self.name) / "driver.lock")

    def existing_model(self, study: str, number: int) -> Path:
        """It is as its trial saved it."""
        model = self.trial_folder(study, number).model
        if not model.is_dir():
            raise InputError(f"{model}: the winner's model is gone. Restore it, or start again under another --name.")
        check_saved(model)
        return model

    def save(self) -> None:
        self.record.write(self.home.run_folder(self.name) / "run.json")


def _is_locked(file: Path) -> bool:
    try:
        with file.open("rb") as opened:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
