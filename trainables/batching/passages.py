"""Ranks the windows of a long context by what they share with the question, by BM25 over word stems."""

import numpy as np
from numpy.typing import NDArray

from trainables.batching.encoded import EncodedSplit

SATURATION = 1.2
"""BM25's k1. Windows are nearly all of one length, so its correction for length is left out."""

Indices = NDArray[np.int64]


class PassageIndex:
    """The stems of one context, sorted so that a term's count in any window takes two binary searches."""

    def __init__(self, data: EncodedSplit, context: int) -> None:
        tokens = data.texts[context]
        words = np.flatnonzero(tokens["opens"])
        self._data, self._keys = data, np.sort(tokens["stem"][words].astype(np.int64) << 32 | words)

    def best(self, question: int, offsets: Indices, room: int, count: int) -> Indices:
        """The offsets of the `count` best windows of `room` tokens, in the order of the text."""
        terms = np.unique(self._data.texts[question]["stem"]).astype(np.int64)[:, None] << 32
        hits = np.searchsorted(self._keys, terms | offsets + room) - np.searchsorted(self._keys, terms | offsets)
        holders = np.count_nonzero(hits, axis=1)
        rarity = np.log1p((len(offsets) - holders + 0.5) / (holders + 0.5))
        scores = rarity @ (hits / (hits + SATURATION))
        return offsets[np.sort(np.argsort(-scores, kind="stable")[:count])]
