"""The cached steps from a data set to a tokenizer and memory-mapped tokens."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from trainables.data.config import TokenizerConfig
from trainables.data.dataset import Dataset
from trainables.data.encoded import EncodedSplit
from trainables.data.examples import Split
from trainables.data.tokenizer import Tokenizer
from trainables.storage import cached, file_fingerprint, fingerprint

TOKENIZER_VERSION = 1
ENCODING_VERSION = 1


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    train: EncodedSplit
    dev: EncodedSplit
    dev_text: Split


def learn_tokenizer(config: TokenizerConfig, dataset: Dataset, cache: Path) -> Path:
    """The folder of a tokenizer learned on the training split alone."""

    def build(folder: Path) -> None:
        train = dataset.split("train")
        contexts, questions = [c.text for c in train.contexts], [q.text for q in train.questions]
        Tokenizer.learn(config, contexts, questions).save(folder)

    key = fingerprint([TOKENIZER_VERSION, config.model_dump(), dataset.key])
    return cached(cache / f"tokenizer-{key}", build)


def load_corpus(tokenizer_folder: Path, dataset: Dataset, cache: Path) -> Corpus:
    def build(folder: Path) -> None:
        tokenizer = Tokenizer.load(tokenizer_folder)
        tokenizer.save(folder)
        for name in ("train", "dev"):
            EncodedSplit.encode(dataset.split(name), tokenizer).save(folder / name)

    content = [file_fingerprint(tokenizer_folder / name) for name in ("tokenizer.json", "words.json")]
    key = fingerprint([ENCODING_VERSION, content, dataset.key])
    return _open(cached(cache / f"encoded-{key}", build), dataset)


@lru_cache(maxsize=4)  # a reused worker keeps its data from trial to trial
def _open(folder: Path, dataset: Dataset) -> Corpus:
    train, dev = EncodedSplit.load(folder / "train"), EncodedSplit.load(folder / "dev")
    return Corpus(Tokenizer.load(folder), train, dev, dataset.split("dev"))
