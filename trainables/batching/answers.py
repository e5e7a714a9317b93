"""Finds the tokens of every accepted answer, where a question has several."""

import numpy as np
from numpy.typing import NDArray

from trainables.batching.encoded import EncodedSplit, covering_tokens
from trainables.datasets.examples import UNPLACED, Question, Split

MOST_OTHER_ANSWERS = 7


def other_answers(split: Split, data: EncodedSplit) -> NDArray[np.int64] | None:
    """Returns the first and last token of each further answer as [questions, answers, 2], padded with UNPLACED.

    It returns None if no question has a further answer.
    """
    spans = np.full((len(data.labels), MOST_OTHER_ANSWERS, 2), UNPLACED)
    for number, question in enumerate(split.questions):
        context, first, last = (int(data.labels[field][number]) for field in ("context", "first", "last"))
        if len(question.answers) > 1 and first != UNPLACED:
            places = _places(question, split.contexts[question.context].text)
            found = sorted({covering_tokens(data.texts[context], *place) for place in places} - {(first, last)})
            if found := found[:MOST_OTHER_ANSWERS]:
                spans[number, : len(found)] = found
    most = np.count_nonzero(spans[..., 0] != UNPLACED, axis=1).max()
    return spans[:, :most] if most else None


def _places(question: Question, context: str) -> list[tuple[int, int]]:
    """Finds each answer's characters. Only one answer keeps its offset, so the others are taken nearest to that."""
    places = []
    for text in filter(None, map(str.strip, question.answers)):
        starts = [context.rfind(text, 0, question.start + len(text)), context.find(text, question.start)]
        if starts := [start for start in starts if start >= 0]:
            start = min(starts, key=lambda start: abs(start - question.start))
            places.append((start, start + len(text)))
    return places
