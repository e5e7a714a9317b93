"""Finds the files that `--data` names, and reads them into train, dev and test splits."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from trainables.core.checksums import file_fingerprint, fingerprint
from trainables.core.errors import InputError, printable_errors
from trainables.core.files import check_size, unreadable, user_path
from trainables.datasets.examples import Split
from trainables.datasets.options import DEFAULT_READING, ReadOptions
from trainables.datasets.readers.reading import read_split
from trainables.datasets.split_files import (
    download_dataset,
    download_files,
    files_in_folder,
    is_data_file,
    sheets_by_split,
)
from trainables.datasets.splitting import (
    FEWEST_FOR_A_TEST_SPLIT,
    HELD_OUT_SHARE,
    deduplicate_splits,
    divide_by_article,
    named_by_article,
    note_shared_contexts,
    without_questions_of,
)

SAMPLE = "sample"
SQUAD_REPOSITORY = "rajpurkar/squad_v2"
SQUAD = f"hf:{SQUAD_REPOSITORY}"
SQUAD_FILES = {
    "train": ["squad_v2/train-00000-of-00001.parquet"],
    "held_out": ["squad_v2/validation-00000-of-00001.parquet"],
}

# These articles are the papers' half of the official dev set. The other 19 are the test split.
SQUAD_DEV_ARTICLES = frozenset(
    {
        "1973_oil_crisis", "Computational_complexity_theory", "European_Union_law", "Force",
        "French_and_Indian_War", "Harvard_University", "Huguenot", "Immune_system", "Imperialism",
        "Islamism", "Normans", "Packet_switching", "Scottish_Parliament", "Steam_engine", "Warsaw",
        "Yuan_dynasty",
    }
)  # fmt: skip


@dataclass(frozen=True)
class Source:
    """The files of a data set, with the options for reading them."""

    label: str
    """The name of the data as the user gave it."""
    shards: dict[str, list[Path]]
    """The files of each split. `read` divides those under the names "all" and "held_out"."""
    revision: str | None = None
    """The commit of a hub data set."""
    reading: ReadOptions = DEFAULT_READING
    sheets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The sheets of each split, where one workbook holds all splits."""

    @property
    def files(self) -> dict[str, Path]:
        """Every file, under the name of its split. A split with several has keys such as "train+0"."""
        files: dict[str, Path] = {}
        for name, paths in self.shards.items():
            files |= {name: paths[0]} if len(paths) == 1 else {f"{name}+{n}": path for n, path in enumerate(paths)}
        return files

    @property
    def is_sample(self) -> bool:
        """Whether the data is the bundled sample."""
        return self.label == SAMPLE

    @printable_errors()
    def fingerprint(self) -> str:
        """Hashes the content of the files and the reading options, for the key of the cached data set."""
        try:
            for path in self.files.values():
                check_size(path.stat().st_size, path)  # Hashing a huge file would delay its refusal.
                if not path.is_file():
                    raise InputError(f"{self.label}: a pipe or a device can be read only once. Save it as a file.")
            files = {"all": self.files["train"]} if self.sheets else self.files
            content = {name: file_fingerprint(path) for name, path in files.items()}
            options = self.reading.to_stored()
            return fingerprint([content, options] if options else content)
        except OSError as error:
            raise unreadable(Path(error.filename), error) from error

    def read_as_given(self) -> dict[str, Split]:
        """Reads the splits as the files have them. A single file stays whole, under the name "all"."""
        splits = {name: self._read_files(name) for name in self.shards}
        if "held_out" in splits:
            splits |= _halves_of_squad(splits.pop("held_out"))
        return splits

    def read(self) -> dict[str, Split]:
        """Reads and divides the data into train, dev and, where there is one, test."""
        return self.divide(self.read_as_given())

    @printable_errors()
    def divide(self, given: dict[str, Split], with_test: bool = False) -> dict[str, Split]:
        """Makes the splits that `given` lacks, and removes the questions that several splits share."""
        shares = self.reading.shares
        if "all" in given:
            # The sample keeps its test split, as it is there to show all that a search does.
            has_test = with_test or self.is_sample or len(given["all"].questions) >= FEWEST_FOR_A_TEST_SPLIT
            usual = (HELD_OUT_SHARE, HELD_OUT_SHARE) if has_test else (2 * HELD_OUT_SHARE, 0)
            dev, test = shares[1:] if shares else usual
            given = divide_by_article(given["all"], {"dev": dev, "test": test}, self.label)
        elif "dev" not in given:
            dev = shares[1] / (shares[0] + shares[1]) if shares else HELD_OUT_SHARE
            named = named_by_article(given)
            given = divide_by_article(given["train"], {"dev": dev}, self.shards["train"][0]) | {"test": named["test"]}
        else:
            given = named_by_article(given)
        # A run of format 1 that lost its cache must get the very questions that it began with, so repeats stay.
        return note_shared_contexts(
            given if given["train"].segmentation == "basic" else deduplicate_splits(given, self.label)
        )

    def read_one(self, name: str | None, with_answers: bool = True) -> Split | None:
        """Reads one split from as few files as possible, or returns None if the data has no such split.

        Without a name, the split is the whole of a single file, or else dev.
        """
        name = name or ("all" if "all" in self.shards else "dev")
        if name == "dev" and self.shards.keys() >= {"dev", "test"}:
            dev = self._read_files("dev", with_answers)
            with suppress(InputError):  # Dev can be read even if the test file is bad.
                apart = without_questions_of(self._read_files("test", with_answers=False), dev)
                return apart if apart.questions else dev
            return dev
        if name in self.shards and (name != "train" or self.shards.keys() & {"dev", "held_out"}):
            return self._read_files(name, with_answers)
        if "held_out" in self.shards:
            return _halves_of_squad(self._read_files("held_out", with_answers)).get(name)
        if not with_answers:
            # A row that is skipped for its answer moves the division, which must be the one that a search makes.
            with suppress(InputError):
                return self.read().get(name)
        return self.divide({key: self._read_files(key, with_answers) for key in self.shards}).get(name)

    def _read_files(self, name: str, with_answers: bool = True) -> Split:
        sheets = self.sheets.get(name, ())
        return read_split(*self.shards[name], with_answers=with_answers, reading=self.reading, sheets=sheets)


@printable_errors()
def find_source(name: str, reading: ReadOptions = DEFAULT_READING, revision: str | None = None) -> Source:
    """Finds the files that `--data` names. A hub data set is downloaded at `revision`, or else at its latest."""
    source = replace(_find_files(name, revision), reading=reading)
    if "all" in source.files and (sheets := sheets_by_split(source.files["all"], reading.columns)):
        source = replace(source, shards=dict.fromkeys(sheets, source.shards["all"]), sheets=sheets)
    if reading.shares and source.shards.keys() & {"dev", "held_out"}:
        raise InputError(f"{name}: comes with its own dev split. Drop --shares, or name one file to have it divided.")
    return source


def _find_files(name: str, revision: str | None) -> Source:
    if name == SAMPLE:
        return Source(SAMPLE, {"all": [Path(__file__).with_name("sample.json")]})
    if name == SQUAD:
        label = f"SQuAD 2.0 ({SQUAD_REPOSITORY})"
        return Source(name, *download_files(SQUAD_REPOSITORY, SQUAD_FILES, revision, label))
    if name.startswith("hf:"):
        return Source(name, *download_dataset(name, revision))
    path = user_path(name)
    if name and path.is_dir():
        return Source(name, files_in_folder(path))
    if not name or not path.exists():
        raise InputError(
            f"'{name}': no such file or folder. Name a JSON, JSON Lines, parquet, Excel, CSV or TSV file, "
            f"a folder of train and dev files, hf:OWNER/NAME or {SAMPLE}."
        )
    return Source(name, {"all": [path]})


def unread_files(source: Source) -> list[str]:
    """Lists the files in the source's folder that look like data, but belong to no split."""
    if source.is_sample or not (folder := user_path(source.label)).is_dir():
        return []
    others = set(folder.iterdir()) - set(source.files.values())
    return sorted(path.name for path in others if is_data_file(path.name) and not path.name.startswith("."))


def _halves_of_squad(held_out: Split) -> dict[str, Split]:
    """Divides the official dev set of SQuAD into dev and test, as the papers do."""
    half_of = ["dev" if context.article in SQUAD_DEV_ARTICLES else "test" for context in held_out.contexts]
    return {
        name: held_out.select(q for q in held_out.questions if half_of[q.context] == name) for name in ("dev", "test")
    }
