"""A data set as the workers see it: read once, checked, and kept in the cache."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path

from trainables.core.cache import cache_fault, cached, check_cached
from trainables.core.checksums import fingerprint
from trainables.core.errors import InputError, printable
from trainables.core.storage import Record
from trainables.core.upgrades import DATASET_FORMAT
from trainables.datasets.examples import Context, Question, Split
from trainables.datasets.negatives import synthetic_negatives
from trainables.datasets.sources import Source
from trainables.tokenization.config import Segmentation

READER_VERSION = 5
LAST_BASIC_VERSION = 2
"""The last reader version in which data was divided by titles alone, and scored by the basic words."""
MADE_UP = "made-up"
ALL_LABELS = "train and dev"
"""The name under which the two splits are read as one, as cross-validation scores them."""


class DatasetRecord(Record):
    """The counts of each split of a stored data set, and the rules by which its text is cut into words."""

    stored_as = DATASET_FORMAT
    file_name = "dataset.json"

    splits: dict[str, dict[str, int]]
    segmentation: Segmentation


@dataclass(frozen=True)
class Dataset:
    """A folder of stored splits. It is only a path, so it is cheap to send to a worker."""

    folder: Path

    @property
    def key(self) -> str:
        """The folder's name, which identifies the data set's content."""
        return self.folder.name

    def key_of(self, split: str) -> str:
        """Returns what marks a trial's saved spans as being about this split."""
        return self.key if split == "dev" else f"{self.key}/{split}"

    def counts(self) -> dict[str, dict[str, int]]:
        """Returns each split's counts of `questions`, `unanswerable`, `repaired` and `left_out`, and any notes."""
        check_cached(self.folder)
        return DatasetRecord.read(self.folder).splits

    def split(self, name: str) -> Split:
        """Reads one split, such as "train" or "dev". Raises Damaged if the stored files have changed."""
        import pyarrow.parquet as pq

        if name == ALL_LABELS:
            return self.split("train").joined(self.split("dev"))
        check_cached(self.folder)
        segmentation = DatasetRecord.read(self.folder).segmentation
        contexts = pq.read_table(self.folder / f"{name}-contexts.parquet").to_pydict()
        questions = pq.read_table(self.folder / f"{name}-questions.parquet").to_pydict()
        questions["answers"] = map(tuple, questions["answers"])
        rows = list(map(Context, *contexts.values())), list(map(Question, *questions.values()))
        return Split(*rows, segmentation=segmentation)

    def made_up(self) -> Split | None:
        """Reads the questions that were made up for a training split with too few unanswerable ones, if any were."""
        return self.split(MADE_UP) if (self.folder / f"{MADE_UP}-questions.parquet").exists() else None

    def holds(self, splits: Mapping[str, Split]) -> bool:
        """Tells whether these splits are the data set's very questions, whatever files they came from."""

        def content(split: Split) -> tuple[list[str], list[Question]]:
            return [context.text for context in split.contexts], split.questions

        names = self.counts().keys()
        return names == splits.keys() and all(content(self.split(name)) == content(splits[name]) for name in names)


def dataset_keys(source: Source, max_questions: int | None) -> list[str]:
    """Returns the cache key of a source's files under each version of the readers, today's first."""
    content = source.fingerprint()
    return [f"data-{fingerprint([version, content, max_questions])}" for version in range(READER_VERSION, 0, -1)]


def read_splits(
    source: Source, max_questions: int | None, key: str | None = None, with_test: bool = False
) -> dict[str, Split]:
    """Reads a source and divides it into splits.

    With an older release's `key`, that release's rules hold. `with_test` gives even a small file a test split, for a
    run that has one.
    """
    given = source.read_as_given()
    if key and key in dataset_keys(source, max_questions)[-LAST_BASIC_VERSION:]:
        given = {name: replace(split, segmentation="basic") for name, split in given.items()}
    splits = {name: split.cut(max_questions) for name, split in source.divide(given, with_test).items()}
    if not any(question.answers and question.trainable for question in splits["train"].questions):
        raise InputError(
            f"{printable(source.label)}: no training question has an answer that stands in its context. "
            "Check the answers in the training data: `spantune data` lists those that were not found."
        )
    return splits


def prepare_dataset(source: Source, max_questions: int | None, cache: Path, key: str | None = None) -> Dataset:
    """Returns a source's data set, which is read into the cache unless it is there already.

    Bad data raises before anything is written. A known `key` spares hashing the files again.
    """
    folder = cache / (key or dataset_keys(source, max_questions)[0])
    if cache_fault(folder):
        splits = read_splits(source, max_questions)
        cached(folder, lambda draft: write_splits(splits, draft))
    return Dataset(folder)


def write_splits(splits: dict[str, Split], folder: Path) -> None:
    """Stores the splits, with the questions that are made up for them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    train, held_out = splits["train"], [split for name, split in splits.items() if name != "train"]
    made_up = None if train.segmentation == "basic" else synthetic_negatives(train, held_out)
    for name, split in (splits | ({MADE_UP: made_up} if made_up else {})).items():
        for table, kind, rows in (
            ("contexts", Context, split.contexts),
            ("questions", Question, split.questions),
        ):
            columns = {field.name: [getattr(row, field.name) for row in rows] for field in fields(kind)}
            pq.write_table(pa.table(columns), folder / f"{name}-{table}.parquet")
    counts = {name: split.counts() for name, split in splits.items()}
    DatasetRecord(splits=counts, segmentation=train.segmentation).write(folder)
