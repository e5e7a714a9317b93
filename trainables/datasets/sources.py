"""From what `--data` names to train, dev and test splits."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from trainables.core.errors import InputError, printable_errors
from trainables.core.files import unreadable, user_path
from trainables.core.hub import reaching_hub
from trainables.core.limits import check_size
from trainables.core.storage import file_fingerprint, fingerprint
from trainables.datasets.examples import Split
from trainables.datasets.hub import LOCAL_COPY, commit_of, download_dataset
from trainables.datasets.options import DEFAULT_READING, ReadOptions
from trainables.datasets.readers.reading import read_split
from trainables.datasets.split_files import files_by_split, is_data_file, sheets_by_split
from trainables.datasets.splitting import (
    HELD_OUT_SHARE,
    articles_of,
    divide_by_article,
    kept_apart,
    named_by_article,
    noting_shared_contexts,
    of_articles,
    without_questions_of,
)

SAMPLE = "sample"
SQUAD_REPOSITORY = "rajpurkar/squad_v2"
SQUAD = f"hf:{SQUAD_REPOSITORY}"

# The papers' half of the official dev set. The other 19 articles are the test split.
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
    label: str
    files: dict[str, Path]
    """By split, or as "train+0", "train+1" and so on for shards. "all" and "held_out" are files that `read` divides."""
    reading: ReadOptions = DEFAULT_READING
    revision: str | None = None
    """The commit of a hub data set."""
    sheets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By split, where one workbook holds them all."""

    @classmethod
    def of_shards(cls, label: str, shards: Mapping[str, Sequence[Path]]) -> "Source":
        files: dict[str, Path] = {}
        for name, paths in shards.items():
            files |= {name: paths[0]} if len(paths) == 1 else {f"{name}+{n}": path for n, path in enumerate(paths)}
        return cls(label, files)

    @property
    def shards(self) -> dict[str, list[Path]]:
        shards: dict[str, list[Path]] = {}
        for key, path in self.files.items():
            shards.setdefault(key.partition("+")[0], []).append(path)
        return shards

    @property
    def is_sample(self) -> bool:
        return self.label == SAMPLE

    @printable_errors()
    def fingerprint(self) -> str:
        try:
            for path in self.files.values():
                check_size(path.stat().st_size, path)  # hashing a huge file would delay its refusal
                if not path.is_file():
                    raise InputError(f"{self.label}: a pipe or a device can be read only once. Save it as a file.")
            files = {"all": self.files["train"]} if self.sheets else self.files
            content = {name: file_fingerprint(path) for name, path in files.items()}
            options = self.reading.to_stored()
            return fingerprint([content, options] if options else content)
        except OSError as error:
            raise unreadable(Path(error.filename), error) from error

    def read_as_given(self) -> dict[str, Split]:
        """A single file stays whole, as "all"."""
        splits = {
            name: read_split(*paths, reading=self.reading, sheets=self.sheets.get(name, ()))
            for name, paths in self.shards.items()
        }
        if "held_out" in splits:
            splits |= _halves_of_squad(splits.pop("held_out"))
        return splits

    def read(self) -> dict[str, Split]:
        """Train, dev and, where there is one, test."""
        return self.divide(self.read_as_given())

    @printable_errors()
    def divide(self, given: dict[str, Split]) -> dict[str, Split]:
        shares = self.reading.shares
        if "all" in given:
            dev, test = shares[1:] if shares else (HELD_OUT_SHARE, HELD_OUT_SHARE)
            given = divide_by_article(given["all"], {"dev": dev, "test": test}, self.label)
        elif "dev" not in given:
            dev = shares[1] / (shares[0] + shares[1]) if shares else HELD_OUT_SHARE
            named = named_by_article(given)
            given = divide_by_article(given["train"], {"dev": dev}, self.shards["train"][0]) | {"test": named["test"]}
        else:
            given = named_by_article(given)
        # A run of format 1 that lost its cache must get the very questions that it began with.
        return noting_shared_contexts(
            given if given["train"].segmentation == "basic" else kept_apart(given, self.label)
        )

    def read_one(self, name: str | None, with_answers: bool = True) -> Split | None:
        """With no name: all of a single file, or else dev."""
        shards = self.shards
        name = name or ("all" if "all" in shards else "dev")

        def read(key: str, with_answers: bool = with_answers) -> Split:
            sheets = self.sheets.get(key, ())
            return read_split(*shards[key], with_answers=with_answers, reading=self.reading, sheets=sheets)

        if name == "dev" and shards.keys() >= {"dev", "test"}:
            dev = read("dev")
            with suppress(InputError):  # a search would refuse that test file, and dev can be read without it
                return apart if (apart := without_questions_of(read("test", False), dev)).questions else dev
            return dev
        if name in shards and (name != "train" or shards.keys() & {"dev", "held_out"}):
            return read(name)
        if "held_out" in shards:
            return _halves_of_squad(read("held_out")).get(name)
        if not with_answers:
            # A row that is skipped for its answer moves the division, which must be the one that a search makes.
            with suppress(InputError):
                return self.read().get(name)
        return self.divide({key: read(key) for key in shards}).get(name)


@printable_errors()
def find_source(name: str, reading: ReadOptions = DEFAULT_READING, revision: str | None = None) -> Source:
    """The files that `--data` names. A hub data set is taken at `revision`, or else at its latest."""
    source = replace(_find_files(name, revision), reading=reading)
    if "all" in source.files and (sheets := sheets_by_split(source.files["all"], reading.columns)):
        source = replace(source, files=dict.fromkeys(sheets, source.files["all"]), sheets=sheets)
    if reading.shares and source.shards.keys() & {"dev", "held_out"}:
        raise InputError(f"{name}: comes with its own dev split. Drop --shares, or name one file to have it divided.")
    return source


def _find_files(name: str, revision: str | None) -> Source:
    if name == SAMPLE:
        return Source(SAMPLE, {"all": Path(__file__).with_name("sample.json")})
    if name == SQUAD:
        return _download_squad(revision)
    if name.startswith("hf:"):
        shards, commit = download_dataset(name, revision)
        return replace(Source.of_shards(name, shards), revision=commit)
    path = user_path(name)
    if name and path.is_dir():
        return Source.of_shards(name, _files_in(path))
    if not name or not path.exists():
        raise InputError(
            f"'{name}': no such file or folder. Name a JSON, JSON Lines, parquet, Excel, CSV or TSV file, "
            f"a folder of train and dev files, hf:OWNER/NAME or {SAMPLE}."
        )
    return Source(name, {"all": path})


def unread_files(source: Source) -> list[str]:
    """The files in a folder that look like data, and that no split takes."""
    if source.label == SAMPLE or not (folder := user_path(source.label)).is_dir():
        return []
    others = set(folder.iterdir()) - set(source.files.values())
    return sorted(path.name for path in others if is_data_file(path.name) and not path.name.startswith("."))


def _download_squad(revision: str | None) -> Source:
    from huggingface_hub import hf_hub_download

    paths = {}
    for split, part in (("train", "train"), ("held_out", "validation")):
        file = f"squad_v2/{part}-00000-of-00001.parquet"
        with reaching_hub(f"SQuAD 2.0 ({SQUAD_REPOSITORY})", LOCAL_COPY):
            paths[split] = Path(hf_hub_download(SQUAD_REPOSITORY, file, repo_type="dataset", revision=revision))
        revision = commit_of(paths[split])
    return Source(SQUAD, paths, revision=revision)


def _halves_of_squad(held_out: Split) -> dict[str, Split]:
    others = articles_of(held_out) - SQUAD_DEV_ARTICLES
    return {"dev": of_articles(held_out, SQUAD_DEV_ARTICLES), "test": of_articles(held_out, others)}


def _files_in(folder: Path) -> dict[str, list[Path]]:
    try:
        found = files_by_split((path.name for path in folder.iterdir()), folder)
    except OSError as error:
        raise unreadable(folder, error) from error
    if "train" not in found or len(found) == 1:
        split = "dev" if "train" in found else "train"
        raise InputError(
            f"{folder}: no {split} file. Add one named like {split}.json, {split}.csv or {split}.parquet, "
            "or name a single file to have it split by article."
        )
    return {split: [folder / name for name in names] for split, names in found.items()}
