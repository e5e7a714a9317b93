"""The transfer set: the pairs of a question and a context that a teacher labels, once, for all of its students."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from trainables.batching.ranking import PassageIndex
from trainables.core.cache import cached
from trainables.core.checksums import fingerprint, folder_fingerprint
from trainables.core.storage import Record
from trainables.core.upgrades import CACHE_FORMAT
from trainables.datasets.dataset import Dataset
from trainables.datasets.examples import Context, Question, Split
from trainables.datasets.splitting import plain
from trainables.datasets.unlabelled import Unlabelled
from trainables.inference.answering import load_model
from trainables.models.config import is_saved_model
from trainables.scoring.spans import NBestSpans

LABELS_VERSION = 1
SPANS_TAUGHT = 64
"""The spans that are kept of a teacher's answer. Where answers are long, many share its probability."""
PAIRS_AT_ONCE = 64
"""The pairs of one cached part. A kill loses no more than those."""
MATCHES = 16
"""A question is put to one of this many passages that match it best, of which a good share hold an answer."""
RANDOM_SHARE = 0.1
"""The share of new pairs whose passage is drawn from all, so that the student also meets what has no answer."""
LEAST_AGREEMENT = 0.5
PHRASE_WORDS = 6
"""A line counts as part of another text if that has most of its runs of this many words."""
UNLABELLED = "unlabelled:"
"""The start of the id of each question that only the teacher answers."""
LABELS_FILE = "spans.npz"

Pair = tuple[Question, str]


class Transfer(Record):
    """How many pairs a teacher's trial has labelled, and the teacher's latency. It lies beside that trial's model."""

    stored_as = CACHE_FORMAT
    file_name = "transfer.json"

    pairs: int
    latency_ms: float


def transfer_parts(dataset: Dataset, unlabelled: Path | None, most: int) -> Iterator[Split]:
    """Yields up to `most` pairs of the transfer set in parts, the most useful first, and the same each time."""
    pairs = itertools.islice(_pairs(dataset, Unlabelled.read(unlabelled) if unlabelled else Unlabelled()), most)
    while some := list(itertools.islice(pairs, PAIRS_AT_ONCE)):
        yield _as_split(some)


def _as_split(pairs: list[Pair]) -> Split:
    places: dict[str, int] = {}
    questions = [replace(question, context=places.setdefault(context, len(places))) for question, context in pairs]
    return Split([Context("", context) for context in places], questions)


def _without_held_out(pairs: list[tuple[str, str]], dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yields unlabelled text without the lines that stand in dev or test, where a student would then score too well."""

    def phrases(text: str) -> set[tuple[str, ...]]:
        words = list(map(plain, text.split()))
        return {tuple(words[at : at + PHRASE_WORDS]) for at in range(max(1, len(words) - PHRASE_WORDS + 1))}

    splits = (dataset.split(name) for name in dataset.counts() if name != "train" and pairs)
    texts = (context.text for split in splits for context in split.contexts)
    held_out = {phrase for text in texts for part in (text, *text.split("\n")) for phrase in phrases(part)}
    for question, context in pairs:
        lines = context.split("\n")
        kept = [line for line in lines if not line.strip() or 2 * len((own := phrases(line)) & held_out) <= len(own)]
        if not question or len(kept) == len(lines):
            yield question, "\n".join(kept)


def _pairs(dataset: Dataset, unlabelled: Unlabelled) -> Iterator[Pair]:
    """Yields the labelled questions in turn with the user's unlabelled ones, and then questions on other passages."""
    rng, train, made_up = random.Random(0), dataset.split("train"), dataset.made_up()
    labelled = train.joined(made_up) if made_up else train
    own = [(each, labelled.contexts[each.context].text) for each in labelled.questions if each.trainable]
    given = list(_without_held_out(unlabelled.pairs, dataset))
    documents = [context.text for context in train.contexts] + [context for _, context in given]
    questions = list(dict.fromkeys([each.text for each in train.questions] + [each for each, _ in given if each]))

    @cache
    def index() -> PassageIndex:
        return PassageIndex(list(dict.fromkeys(documents)))

    def new(question: str, context: str) -> Pair:
        return Question(UNLABELLED, question, 0), context or index().best(question, 1)[0].text

    real = (new(question, context) for question, context in rng.sample(given, len(given)) if question)
    seen = set()
    for turn in itertools.zip_longest(rng.sample(own, len(own)), real):
        for question, context in filter(None, turn):
            if question.id != UNLABELLED or (question.text, context) not in seen:
                seen.add((question.text, context))
                yield question, context
    passages = index().passages
    while True:  # It ends with a round of the questions that finds nothing new.
        before = len(seen)
        for text in rng.sample(questions, len(questions)):
            choices = (
                passages if rng.random() < RANDOM_SHARE else index().best(text, MATCHES + before // len(questions))
            )
            if (pair := (text, rng.choice(choices).text)) not in seen:
                seen.add(pair)
                yield new(*pair)
        if len(seen) == before:
            return


class Labeller:
    """Gives a teacher's spans for parts of the transfer set. It loads the teacher only for those not in the cache."""

    def __init__(self, teacher: Path, cache_folder: Path) -> None:
        self._cache, self._key = cache_folder, folder_fingerprint(teacher)
        self._model = cache(lambda: load_model(teacher, in_bulk=True))

    def label(self, part: Split) -> NBestSpans:
        """Returns the teacher's best spans for each pair."""
        asked = [(question.text, part.contexts[question.context].text) for question in part.questions]
        name = f"labels-{fingerprint([LABELS_VERSION, self._key, asked])}"

        def build(folder: Path) -> None:
            self._model().predict(part, kept=SPANS_TAUGHT).save(folder / LABELS_FILE, part, name)

        spans = NBestSpans.load(cached(self._cache / name, build) / LABELS_FILE, name)
        assert spans is not None
        return spans


def labelled_transfer_set(
    teacher: Path, dataset: Dataset, unlabelled: Path | None, cache_folder: Path
) -> tuple[Split, NBestSpans]:
    """Returns the pairs that the trial of this teacher has labelled, with its spans for them."""
    count, labeller = Transfer.read(teacher.parent).pairs, Labeller(teacher, cache_folder)
    parts = list(transfer_parts(dataset, unlabelled, count))
    pairs = [(each, part.contexts[each.context].text) for part in parts for each in part.questions]
    return _as_split(pairs), NBestSpans.joined([labeller.label(part) for part in parts])


def agrees_with_teacher(start: Path, transfer: Split, taught: NBestSpans, cache_folder: Path) -> bool:
    """Tells whether a start mostly gives the teacher's answers already. If not, copying it holds a student back."""
    if not is_saved_model(start):
        return False
    own = Labeller(start, cache_folder).label(transfer.select(transfer.questions[:PAIRS_AT_ONCE]))
    ours, theirs = (
        np.column_stack([each.starts[:, 0], each.ends[:, 0]]) * (each.confidence > 0)[:, None]
        for each in (own, taught.select(own.questions))
    )
    return bool((ours == theirs).all(axis=1).mean() >= LEAST_AGREEMENT)
