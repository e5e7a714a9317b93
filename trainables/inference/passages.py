"""Cuts documents into overlapping passages, and ranks those against a question by BM25."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from trainables.batching.ranking import idf, saturated, top_ranked
from trainables.tokenization.segmentation import find_words, word_spans
from trainables.tokenization.words import stem

PASSAGE_WORDS = 160
PASSAGE_STRIDE = 120
LONGEST_UNCUT = 240
"""The most words of a document that stays one passage. A punctuation mark counts as a word."""

_stem = lru_cache(maxsize=100_000)(stem)


class Passage(NamedTuple):
    """A piece of a document, with the document's number and the character at which the piece starts."""

    document: int
    start: int
    text: str


class PassageIndex:
    """An inverted index of the passages of several documents. It works on plain text, so it suits any model."""

    def __init__(self, documents: Sequence[str]) -> None:
        self.passages: list[Passage] = []
        postings: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        lengths = []
        for number, text in enumerate(documents):
            for start, end, stems in _cut_into_passages(text):
                for term, count in Counter(stems).items():
                    postings[term].append((len(self.passages), count))
                self.passages.append(Passage(number, start, text[start:end]))
                lengths.append(len(stems))
        self._postings = {term: np.array(each, np.int32).T for term, each in postings.items()}
        self._relative_lengths = np.array(lengths) * len(lengths) / max(1, sum(lengths))

    def best(self, question: str, count: int | None) -> list[Passage]:
        """Returns the `count` passages that match the question best, or all of them if `count` is None."""
        if count is None or count >= len(self.passages):
            return self.passages
        scores = np.zeros(len(self.passages))
        for term in dict.fromkeys(map(_stem, find_words(question))):
            if term in self._postings and any(map(str.isalnum, term)):
                rows, term_frequency = self._postings[term]
                scores[rows] += idf(len(scores), len(rows)) * saturated(term_frequency, self._relative_lengths[rows])
        return [self.passages[at] for at in top_ranked(scores, count)]


def _cut_into_passages(text: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yields each passage's characters and stems. The last is moved back to be as long as the others."""
    spans = word_spans(text)
    stems = [_stem(text[start:end]) for start, end in spans]
    if len(spans) > LONGEST_UNCUT:
        last = len(spans) - PASSAGE_WORDS
        for first in (*range(0, last, PASSAGE_STRIDE), last):
            yield spans[first][0], spans[first + PASSAGE_WORDS - 1][1], stems[first : first + PASSAGE_WORDS]
    elif spans:
        yield 0, len(text), stems
