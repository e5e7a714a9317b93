"""From what `--data` names to train, dev and test splits."""

import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from trainables.data.examples import Split
from trainables.data.files import unreadable, user_path
from trainables.data.hub import reaching_hub
from trainables.data.reading import read_split
from trainables.errors import InputError
from trainables.storage import file_fingerprint, fingerprint

SAMPLE = "sample"
SQUAD_REPOSITORY = "rajpurkar/squad_v2"
SQUAD = f"hf:{SQUAD_REPOSITORY}"
SPLIT_NAMES = {"train": "train", "dev": "dev", "validation": "dev", "test": "test"}
SUFFIXES = (".json", ".json.gz", ".parquet")
HELD_OUT_SHARE = 0.1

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
    """By split; "all" and "held_out" are files that `read` divides."""

    @property
    def is_sample(self) -> bool:
        return self.label == SAMPLE

    def fingerprint(self) -> str:
        try:
            return fingerprint({name: file_fingerprint(path) for name, path in self.files.items()})
        except OSError as error:
            raise unreadable(Path(error.filename), error) from error

    def read_as_given(self) -> dict[str, Split]:
        """A single file stays whole, as "all"."""
        splits = {name: read_split(path) for name, path in self.files.items()}
        if "held_out" in splits:
            held_out = splits.pop("held_out")
            splits["dev"] = _of_articles(held_out, SQUAD_DEV_ARTICLES)
            splits["test"] = _of_articles(held_out, _articles(held_out) - SQUAD_DEV_ARTICLES)
        return splits

    def read(self) -> dict[str, Split]:
        """Train, dev and, where there is one, test."""
        splits = self.read_as_given()
        return _divide_by_article(splits["all"], self.files["all"]) if "all" in splits else splits

    def read_one(self, name: str | None) -> Split | None:
        """With no name: all of a single file, or else dev."""
        name = name or ("all" if "all" in self.files else "dev")
        return read_split(self.files[name]) if name in self.files else self.read().get(name)


def find_source(name: str) -> Source:
    if name == SAMPLE:
        return Source(SAMPLE, {"all": Path(__file__).with_name("sample.json")})
    if name == SQUAD:
        return _download_squad()
    if name.startswith("hf:"):
        raise InputError(f"--data {name}: only {SQUAD} is read from the hub. Download the files and name them.")
    path = user_path(name)
    if name and path.is_dir():
        return Source(name, _files_in(path))
    if not name or not path.exists():
        raise InputError(
            f"'{name}': no such file or folder. Name a SQuAD JSON or parquet file, "
            f"a folder of train and dev files, {SQUAD} or {SAMPLE}."
        )
    return Source(name, {"all": path})


def read_for_prediction(data: str) -> Split:
    """Every question of a file, in its order; of a folder or a hub set, test or else dev. Answers are not read."""
    files = find_source(data).files
    if "held_out" in files:
        held_out = read_split(files["held_out"], with_answers=False)
        return _of_articles(held_out, _articles(held_out) - SQUAD_DEV_ARTICLES)
    return read_split(files.get("all") or files.get("test") or files["dev"], with_answers=False)


def _download_squad() -> Source:
    from huggingface_hub import hf_hub_download

    paths = {}
    for split, part in (("train", "train"), ("held_out", "validation")):
        file = f"squad_v2/{part}-00000-of-00001.parquet"
        with reaching_hub(f"SQuAD 2.0 ({SQUAD_REPOSITORY})", "name a local copy with --data"):
            paths[split] = Path(hf_hub_download(SQUAD_REPOSITORY, file, repo_type="dataset"))
    return Source(SQUAD, paths)


def _files_in(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        name = path.name.lower()
        split = next((split for prefix, split in SPLIT_NAMES.items() if _is_named(name, prefix)), None)
        if split and name.endswith(SUFFIXES) and found.setdefault(split, path) != path:
            raise InputError(f"{folder}: both {found[split].name} and {path.name} are {split} files. Keep one.")
    for split in ("train", "dev"):
        if split not in found:
            raise InputError(
                f"{folder}: no {split} file. Add {split}.json, {split}.json.gz or {split}.parquet, "
                "or name a single file to have it split by article."
            )
    return {split: found[split] for split in ("train", "dev", "test") if split in found}


def _is_named(file_name: str, prefix: str) -> bool:
    return file_name.startswith(prefix) and not file_name[len(prefix) :][:1].isalpha()


def _divide_by_article(whole: Split, path: Path) -> dict[str, Split]:
    articles = sorted(_articles(whole))
    if len(articles) < 2:
        raise InputError(
            f"{path}: holds one article, and a single file is split by article. "
            "Give the articles their own titles, or name a folder with a train and a dev file."
        )
    random.Random(0).shuffle(articles)
    sizes = Counter(whole.contexts[question.context].article for question in whole.questions)
    room = HELD_OUT_SHARE * len(whole.questions)
    parts = {name: _take_articles(articles, sizes, room) for name in ("dev", "test")[: len(articles) - 1]}
    return {name: _of_articles(whole, frozenset(part)) for name, part in {"train": articles, **parts}.items()}


def _take_articles(articles: list[str], sizes: Counter[str], room: float) -> list[str]:
    """Removes and returns the articles that fit into `room` questions, or else the smallest."""
    taken = []
    for article in articles:
        if sizes[article] <= room:
            taken.append(article)
            room -= sizes[article]
    taken = taken or [min(articles, key=sizes.__getitem__)]
    gone = set(taken)
    articles[:] = [article for article in articles if article not in gone]
    return taken


def _articles(split: Split) -> frozenset[str]:
    return frozenset(context.article for context in split.contexts)


def _of_articles(split: Split, articles: frozenset[str]) -> Split:
    return split.select(q for q in split.questions if split.contexts[q.context].article in articles)
