"""Ranks pieces of text against a question by BM25 over word stems."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.batching.encoded import EncodedSplit, Indices

# Three sizes of text are ranked. Saved models depend on each formula, so the differences must stay:
# - `WindowIndex` ranks the token windows of one context by BM25, without the correction for length.
# - `PassageIndex` ranks passages of plain text from many documents by full BM25, and ignores punctuation.
# - `focused` ranks the sentences of one context by the idf of the stems that they hold, however often they hold them.

K1, B = 1.2, 0.75
"""BM25's constants for the saturation of term frequency and for length, at their usual values."""


def idf(total: int | Indices, document_frequency: int | Indices) -> NDArray[np.float64]:
    """Returns BM25's inverse document frequency of a term that stands in that many of `total` pieces of text."""
    return np.log1p((total - document_frequency + 0.5) / (document_frequency + 0.5))


def saturated(term_frequency: Indices, relative_length: float | NDArray[Any] = 1.0) -> NDArray[np.float64]:
    """Returns BM25's weight for a term's count in a piece of text, given the piece's length relative to the mean."""
    return term_frequency / (term_frequency + K1 * (1 - B + B * relative_length))


def top_ranked(scores: NDArray[np.float64], count: int) -> Indices:
    """Returns the places of the `count` highest scores, best first. Of equal scores the earlier wins."""
    return np.argsort(-scores, kind="stable")[:count]


class WindowIndex:
    """Ranks the windows of one long context, for a model whose setting `passages` has it read only the best few.

    The context's stems are sorted, so that a term's count in any window takes two binary searches.
    """

    def __init__(self, data: EncodedSplit, context: int) -> None:
        tokens = data.texts[context]
        words = np.flatnonzero(tokens["opens"])
        self._data, self._keys = data, np.sort(tokens["stem"][words].astype(np.int64) << 32 | words)

    def best(self, question: int, offsets: Indices, room: int, count: int) -> Indices:
        """Returns the offsets of the `count` best windows of `room` tokens, in the order of the text."""
        terms = np.unique(self._data.texts[question]["stem"]).astype(np.int64)[:, None] << 32
        before = np.searchsorted(self._keys, terms | offsets)
        term_frequency = np.searchsorted(self._keys, terms | offsets + room) - before
        # Windows are nearly all of one length, so their length is left out.
        scores = idf(len(offsets), np.count_nonzero(term_frequency, axis=1)) @ saturated(term_frequency)
        return offsets[np.sort(top_ranked(scores, count))]
