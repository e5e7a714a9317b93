"""The cached steps from a data set to a tokenizer and memory-mapped tokens."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainables.batching.encoded import EncodedSplit
from trainables.core.cache import CACHE_RECORD, cached
from trainables.core.checksums import file_fingerprint, fingerprint, loading
from trainables.datasets.dataset import MADE_UP, Dataset
from trainables.datasets.examples import Split
from trainables.tokenization.config import Segmentation, TokenizerConfig
from trainables.tokenization.tokenizers import FIRST_WORD, HubTokenizer, Tokenizer, WordTokenizer
from trainables.tokenization.tokens import PIECES_FILE, TOKENIZER_RECORD, AnyTokenizer, TokenizerRecord
from trainables.tokenization.vectors import Vectors

TOKENIZER_VERSION = 1
ENCODING_VERSION = 4
WORD_VECTORS = "word-vectors.npy"


@dataclass(frozen=True)
class Corpus:
    """A data set as tokens, with the tokenizer that made them and the text of dev for scoring."""

    tokenizer: AnyTokenizer
    train: EncodedSplit
    dev: EncodedSplit
    dev_text: Split
    made_up: EncodedSplit | None = None
    """The data set's made-up questions, which teach a model to abstain."""

    @cached_property
    def to_train_on(self) -> EncodedSplit:
        """The training split, followed by the made-up questions."""
        return self.train.joined(self.made_up) if self.made_up else self.train


def learn_tokenizer(config: TokenizerConfig, dataset: Dataset, cache: Path) -> Path:
    """Returns the cached folder of a BPE tokenizer that is learned on the training split alone."""

    def build(folder: Path) -> None:
        Tokenizer.learn(config, *_training_text(dataset)).save(folder)

    key = fingerprint([TOKENIZER_VERSION, _keyed(config), dataset.key])
    return cached(cache / f"tokenizer-{key}", build)


def load_word_corpus(
    config: TokenizerConfig, vectors_folder: Path | None, dataset: Dataset, cache: Path
) -> tuple[Corpus, NDArray[np.float32] | None]:
    """Returns a corpus of whole words, and each token's vector unless the vectors are to be learned."""

    def build(folder: Path) -> None:
        vectors = Vectors.load(vectors_folder) if vectors_folder else None
        tokenizer = WordTokenizer.learn(config, *_training_text(dataset), vectors.rows if vectors else None)
        tokenizer.save(folder)
        if vectors:
            known = vectors.table[[vectors.rows[word] for word in tokenizer.vocabulary]]
            np.save(folder / WORD_VECTORS, np.pad(known, ((FIRST_WORD, 0), (0, 0))))

    key = fingerprint([TOKENIZER_VERSION, _keyed(config), dataset.key, vectors_folder and vectors_folder.name])
    folder = cached(cache / f"words-{key}", build)
    return load_corpus(folder, dataset, cache), np.load(folder / WORD_VECTORS) if vectors_folder else None


def _keyed(config: TokenizerConfig) -> dict[str, object]:
    """Returns a cache key's settings, without switches at their former value, so an old run finds its tokenizer."""
    former = config.former_values()
    return {key: value for key, value in config.model_dump().items() if key not in former or value != former[key]}


def load_tokenizer(folder: Path, segmentation: Segmentation | None = None) -> AnyTokenizer:
    """Loads the tokenizer in a folder, of whichever kind.

    Only a hub tokenizer takes another `segmentation`, as ours have learned their tokens from the words.
    """
    kind = TokenizerRecord.read(folder).kind
    with loading(folder):
        if kind == "words":
            return WordTokenizer.read(folder)
        if kind != "hub":
            return Tokenizer.load(folder)
        tokenizer = HubTokenizer.load(folder)
    return replace(tokenizer, segmentation=segmentation) if segmentation else tokenizer


def load_corpus(
    tokenizer_folder: Path, dataset: Dataset, cache: Path, segmentation: Segmentation | None = None
) -> Corpus:
    """Returns a data set as the tokens of this tokenizer. They are made once, and then mapped from the cache."""

    def build(folder: Path) -> None:
        tokenizer = load_tokenizer(tokenizer_folder, segmentation)
        tokenizer.save(folder)
        for name in ("train", "dev"):
            EncodedSplit.encode(dataset.split(name), tokenizer).save(folder / name)
        if made_up := dataset.made_up():
            EncodedSplit.encode(made_up, tokenizer).save(folder / MADE_UP)

    files = (tokenizer_folder / name for name in (PIECES_FILE, TOKENIZER_RECORD))
    content = [file_fingerprint(file) for file in files if file.exists()]
    key = fingerprint([ENCODING_VERSION, content, dataset.key, segmentation])
    folder = cached(cache / f"encoded-{key}", build)
    return _open(folder, dataset, (folder / CACHE_RECORD).stat().st_mtime_ns)


def _training_text(dataset: Dataset) -> tuple[list[str], list[str]]:
    train = dataset.split("train")
    return [context.text for context in train.contexts], [question.text for question in train.questions]


@lru_cache(maxsize=4)  # A reused worker keeps its data from trial to trial.
def _open(folder: Path, dataset: Dataset, _built_at: int) -> Corpus:
    """Maps a cached corpus. A folder that was made again is opened again, or its damaged files would stay mapped."""
    tokenizer = load_tokenizer(folder)
    train, dev = (EncodedSplit.load(folder / name, tokenizer.markers) for name in ("train", "dev"))
    made_up = EncodedSplit.load(folder / MADE_UP, tokenizer.markers) if (folder / MADE_UP).exists() else None
    return Corpus(tokenizer, train, dev, dataset.split("dev"), made_up)
