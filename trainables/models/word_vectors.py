"""A table of word vectors, frozen or learned."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainables.tokenization.word_tokenizer import FIRST_WORD

LEARNED_STD = 0.1


@dataclass(frozen=True)
class WordTable:
    """The shape of a table of word vectors, as a saved model records it."""

    words: int
    width: int
    frozen: bool


class WordVectors(nn.Module):
    """An embedding of whole words, which is either frozen or learned."""

    def __init__(self, table: WordTable) -> None:
        super().__init__()
        self.table = table
        self.vectors = nn.Parameter(LEARNED_STD * torch.randn(table.words, table.width), not table.frozen)
        # Markers and the unknown word are in no vector file, so theirs are always learned.
        self.markers = nn.Parameter(LEARNED_STD * torch.randn(FIRST_WORD, table.width))

    @classmethod
    def starting_from(cls, vectors: NDArray[np.float32] | None, words: int, learned_width: int) -> "WordVectors":
        """Makes a frozen table of the given vectors or, without any, a random one that is learned."""
        if vectors is None:
            return cls(WordTable(words, learned_width, frozen=False))
        module = cls(WordTable(words, vectors.shape[1], frozen=True))
        module.vectors.copy_(torch.from_numpy(vectors))
        return module

    def forward(self, ids: Tensor) -> Tensor:
        """Looks up the vector of each token id."""
        markers = nn.functional.embedding(ids.clamp(max=FIRST_WORD - 1), self.markers)
        return torch.where((ids < FIRST_WORD)[..., None], markers, nn.functional.embedding(ids, self.vectors))
