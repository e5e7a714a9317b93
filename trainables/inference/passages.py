"""Documents cut into overlapping passages, and the passages that share most with a question, by BM25."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from trainables.tokenization.segmentation import find_words, word_spans
from trainables.tokenization.words import stem

PASSAGE_WORDS = 160
PASSAGE_STRIDE = 120
LONGEST_UNCUT = 240
"""In words, of which a punctuation mark is one."""
SATURATION, LENGTH_WEIGHT = 1.2, 0.75
"""BM25's k1 and b, at their usual values."""

_stem = lru_cache(maxsize=100_000)(stem)


class Passage(NamedTuple):
    document: int
    start: int
    text: str


class PassageIndex:
    def __init__(self, documents: Sequence[str]) -> None:
        self.passages: list[Passage] = []
        postings: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        lengths = []
        for number, text in enumerate(documents):
            for start, end, stems in _cut(text):
                for term, count in Counter(stems).items():
                    postings[term].append((len(self.passages), count))
                self.passages.append(Passage(number, start, text[start:end]))
                lengths.append(len(stems))
        self._postings = {term: np.array(each, np.int32).T for term, each in postings.items()}
        relative = np.array(lengths) * len(lengths) / max(1, sum(lengths))
        self._damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * relative)

    def best(self, question: str, count: int | None) -> list[Passage]:
        """All of them if `count` is None."""
        if count is None or count >= len(self.passages):
            return self.passages
        scores = np.zeros(len(self.passages))
        for term in dict.fromkeys(map(_stem, find_words(question))):
            if term in self._postings and any(map(str.isalnum, term)):
                holders, counts = self._postings[term]
                rarity = math.log(1 + (len(scores) - len(holders) + 0.5) / (len(holders) + 0.5))
                scores[holders] += rarity * counts / (counts + self._damping[holders])
        return [self.passages[at] for at in np.argsort(-scores, kind="stable")[:count]]


def _cut(text: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each passage's characters and stems. The last one is moved back so that it is as long as the others."""
    spans = word_spans(text)
    stems = [_stem(text[start:end]) for start, end in spans]
    if len(spans) > LONGEST_UNCUT:
        last = len(spans) - PASSAGE_WORDS
        for first in (*range(0, last, PASSAGE_STRIDE), last):
            yield spans[first][0], spans[first + PASSAGE_WORDS - 1][1], stems[first : first + PASSAGE_WORDS]
    elif spans:
        yield 0, len(text), stems
