"""One question's spans from many passages, as one ranking of distinct answers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainables.inference.passages import Passage
from trainables.scoring.predictions import SPANS_KEPT, Predictions


class Span(NamedTuple):
    document: int
    start: int
    end: int
    log_odds: float

    def overlaps(self, other: "Span") -> bool:
        return self.document == other.document and self.start < other.end and other.start < self.end


class Pool(NamedTuple):
    predictions: Predictions
    """One row: the ten best spans, on which a confidence depends, and then the distinct answers."""
    answers: list[Span]


def pool(passages: Sequence[Passage], found: Predictions, count: int) -> Pool:
    """`found` has a row for each passage. Spans rank by their lead over no answer, which compares across passages."""
    log_odds = found.scores - found.no_answer[:, None]
    rows, columns = np.unravel_index(np.argsort(-log_odds, axis=None, kind="stable"), log_odds.shape)
    best: list[Span] = []
    distinct: dict[str, Span] = {}
    first_row: dict[str, int] = {}
    for row, column in zip(rows, columns, strict=True):
        if not np.isfinite(log_odds[row, column]) or (len(best) == SPANS_KEPT and len(distinct) == count):
            break
        passage, start, end = passages[row], int(found.starts[row, column]), int(found.ends[row, column])
        span = Span(passage.document, passage.start + start, passage.start + end, log_odds[row, column])
        words = " ".join(passage.text[start:end].casefold().split())
        if first_row.setdefault(words, row) != row:  # an answer that two passages give is not its own rival
            continue
        if len(best) < SPANS_KEPT:
            best.append(span)
        if len(distinct) < count and words not in distinct and not any(map(span.overlaps, distinct.values())):
            distinct[words] = span

    pooled = Predictions.without_spans(1, SPANS_KEPT + len(distinct))
    pooled.no_answer[:] = found.no_answer[rows[0]] if best else 0.0
    for at, span in (*enumerate(best), *enumerate(distinct.values(), SPANS_KEPT)):
        pooled.starts[0, at], pooled.ends[0, at] = span.start, span.end
        pooled.scores[0, at] = span.log_odds + pooled.no_answer[0]
    return Pool(pooled, list(distinct.values()))
