"""One question's spans from many passages, as one ranking of distinct answers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainables.inference.passages import Passage
from trainables.scoring.predictions import SPANS_KEPT, Predictions, words_of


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
    answers: list[list[Span]]
    """For each distinct answer, its best span, and then its span in each other document whose best answer it is."""


def pool(passages: Sequence[Passage], found: Predictions, count: int) -> Pool:
    """`found` has a row for each passage. Spans rank by their lead over no answer, which compares across passages."""
    log_odds = found.scores - found.no_answer[:, None]
    rows, columns = np.unravel_index(np.argsort(-log_odds, axis=None, kind="stable"), log_odds.shape)

    def span_at(row: int, column: int) -> tuple[Span, str]:
        passage, start, end = passages[row], int(found.starts[row, column]), int(found.ends[row, column])
        span = Span(passage.document, passage.start + start, passage.start + end, log_odds[row, column])
        return span, words_of(passage.text[start:end])

    best: list[Span] = []
    distinct: dict[str, Span] = {}
    first_places: dict[str, tuple[int, Span]] = {}
    repeats: list[tuple[int, Span]] = []
    for row, column in zip(rows, columns, strict=True):
        if not np.isfinite(log_odds[row, column]) or (len(best) == SPANS_KEPT and len(distinct) == count):
            break
        span, words = span_at(row, column)
        first_row, first = first_places.setdefault(words, (row, span))
        # An answer that stands in several places is not its own rival, and neither is a span around one of them.
        if first_row != row or not span.overlaps(first):
            repeats += [(row, span)] if first == best[0] or words in distinct else []
            continue
        if any(row == own and span.overlaps(repeat) for own, repeat in repeats):
            continue
        if len(best) < SPANS_KEPT:
            best.append(span)
        taken = (*distinct.values(), *(repeat for _, repeat in repeats))
        if len(distinct) < count and words not in distinct and not any(map(span.overlaps, taken)):
            distinct[words] = span
    pooled = Predictions.without_spans(1, SPANS_KEPT + len(distinct))
    pooled.no_answer[:] = found.no_answer[rows[0]] if best else 0.0
    for at, span in (*enumerate(best), *enumerate(distinct.values(), SPANS_KEPT)):
        pooled.starts[0, at], pooled.ends[0, at] = span.start, span.end
        pooled.scores[0, at] = span.log_odds + pooled.no_answer[0]

    places = {words: {span.document: span} for words, span in distinct.items()}
    for span, words in (span_at(row, 0) for row in rows[columns == 0] if np.isfinite(log_odds[row, 0])):
        places.get(words, {}).setdefault(span.document, span)
    return Pool(pooled, [list(each.values()) for each in places.values()])
