"""A loaded model, reading contexts whole or documents by their best passages, a bounded part at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainables.inference.answering import Reading, load_model
from trainables.inference.asking import Passages, as_split, encodable
from trainables.inference.manifest import export_format
from trainables.inference.passages import Passage, PassageIndex
from trainables.inference.pooling import Pool, pool
from trainables.inference.progress import Advance, scaled
from trainables.scoring.predictions import SPANS_KEPT, Predictions

DEFAULT_PASSAGES = 8
LONGEST_READ_WHOLE = 100_000
"""In characters. A longer context is read by its best passages, unless the caller asks for all of it."""
QUESTIONS_AT_ONCE = 50_000
"""Bounds memory. High, so that a dev split gets the very batches, and so the rounding, that its trial gave it."""
PASSAGES_AT_ONCE = 2000
SPANS_A_PASSAGE = 200
"""Far more than the answers wanted, because the best spans mostly overlap."""


class DocumentReader:
    def __init__(self, folder: Path) -> None:
        self.model = load_model(folder)
        self._reads_any_length_whole = export_format(folder) == 1  # as it did when it was exported
        self._indexed: tuple[tuple[str, ...], PassageIndex] = (), PassageIndex(())

    def predictions(self, pairs: Sequence[tuple[str, str]], passages: Passages, advance: Advance) -> Predictions:
        """A row for each (question, context)."""
        whole: list[int] = []
        by_context: dict[str, list[int]] = {}
        for at, (_, context) in enumerate(pairs):
            is_whole = passages == "all" or (
                passages is None and (self._reads_any_length_whole or len(context) <= LONGEST_READ_WHOLE)
            )
            (whole if is_whole else by_context.setdefault(context, [])).append(at)

        parts, reading = [Predictions.without_spans(0)], Reading(all_text=passages == "all")
        for first in range(0, len(whole), QUESTIONS_AT_ONCE):
            some = [pairs[at] for at in whole[first : first + QUESTIONS_AT_ONCE]]
            parts.append(
                self.model.answer(as_split(some), scaled(advance, len(some) / len(pairs)), reading).predictions
            )
        cut = [at for places in by_context.values() for at in places]  # so that each context is indexed once
        asked = [(pairs[at][0], (pairs[at][1],)) for at in cut]
        pools = self.pools(asked, 0, passages, scaled(advance, len(cut) / max(1, len(pairs))))
        found = Predictions.joined(parts + [each.predictions for each in pools])
        return replace(found.select(np.argsort(np.array(whole + cut, int))), questions=found.questions)

    def pools(
        self, asked: Sequence[tuple[str, tuple[str, ...]]], answers: int, passages: Passages, advance: Advance
    ) -> Iterator[Pool]:
        """For each (question, documents), with up to that many distinct answers."""
        reading = Reading(SPANS_A_PASSAGE if answers > 1 else SPANS_KEPT, all_text=passages == "all")
        for group in self._groups(asked, None if passages == "all" else passages or DEFAULT_PASSAGES):
            pairs = [(question, passage.text) for question, chosen in group for passage in chosen]
            share, first = scaled(advance, len(group) / len(asked)), 0
            found = self.model.answer(as_split(pairs), share, reading).predictions if pairs else None
            for _, chosen in group:
                rows = np.arange(first, first := first + len(chosen))
                yield pool(chosen, (found or Predictions.without_spans(0)).select(rows), answers)

    def _groups(
        self, asked: Sequence[tuple[str, tuple[str, ...]]], count: int | None
    ) -> Iterator[list[tuple[str, list[Passage]]]]:
        group: list[tuple[str, list[Passage]]] = []
        size = 0
        for question, documents in asked:
            group.append((question, self._index(documents).best(encodable(question), count)))
            size += len(group[-1][1])
            if size >= PASSAGES_AT_ONCE:
                yield group
                group, size = [], 0
        if group:
            yield group

    def _index(self, documents: tuple[str, ...]) -> PassageIndex:
        """The last one is kept, as questions on the same documents tend to follow each other."""
        indexed = self._indexed  # read once, since a server's threads share it
        if indexed[0] is not documents and indexed[0] != documents:
            self._indexed = indexed = documents, PassageIndex([encodable(text) for text in documents])
        return indexed[1]
