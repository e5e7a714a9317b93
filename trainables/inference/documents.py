"""Reads a caller's texts with a loaded model: a context whole, or documents by their best passages."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from trainables.batching.ranking import Passage, PassageIndex
from trainables.datasets.examples import Context, Question, Split
from trainables.documents.document import Document
from trainables.inference.answering import load_model
from trainables.inference.progress import Advance, scaled
from trainables.scoring.spans import SPANS_KEPT, NBestSpans, words_of
from trainables.tokenization.words import encodable

DEFAULT_PASSAGES = 8
LONGEST_READ_WHOLE = 100_000
"""The most characters of a context that is read whole. A longer one is read by its best passages, by default."""
QUESTIONS_AT_ONCE = 50_000
"""The most questions that are read together.

It bounds memory, and is high so that a dev split gets the very batches, and so the rounding, that its trial gave it.
"""
PASSAGES_AT_ONCE = 2000
SPANS_A_PASSAGE = 200
"""The spans kept of each passage, which are far more than the answers wanted, as the best spans mostly overlap."""
INDEXES_KEPT = 8
"""How many collections of texts keep their index in memory, the most recently asked ones."""


class Retrieved(NamedTuple):
    """The passages that are read for a question, and the documents that they are from, by number."""

    passages: list[Passage]
    documents: Mapping[int, Document]


class Collection(Protocol):
    """Documents that can be searched: texts in memory, or a folder with its index on disk."""

    def search(self, question: str, count: int | None) -> tuple[list[Passage], Mapping[int, Document]]:
        """Returns the `count` best passages, or all of them for None, and the documents that they are from."""


class _Texts:
    """A collection in memory. It is indexed when it is first searched, and nothing of it is written to disk."""

    def __init__(self, named: Mapping[str | int, str], index: Callable[[tuple[str, ...]], PassageIndex]) -> None:
        self._names, self._texts, self._index = tuple(named), tuple(named.values()), index

    def search(self, question: str, count: int | None) -> tuple[list[Passage], Mapping[int, Document]]:
        passages = self._index(self._texts).best(question, count)
        numbers = {each.document for each in passages}
        return passages, {number: Document(self._names[number], self._texts[number]) for number in numbers}


class Span(NamedTuple):
    """A stretch of a document, with the lead of its score over no answer."""

    document: int
    start: int
    end: int
    log_odds: float

    def overlaps(self, other: "Span") -> bool:
        """Tells whether the two spans share a character of one document."""
        return self.document == other.document and self.start < other.end and other.start < self.end


class Pool(NamedTuple):
    """One question's spans from many passages, as one ranking."""

    predictions: NBestSpans
    """One row of the ten best spans, on which a confidence depends, and then the distinct answers."""
    answers: list[list[Span]]
    """For each distinct answer, its best span, and then its span in each other document whose best answer it is."""


def pool(passages: Sequence[Passage], found: NBestSpans, count: int) -> Pool:
    """Ranks the spans that `found` has for each passage together, and picks up to `count` distinct answers.

    Spans rank by their lead over no answer, which compares across passages.
    """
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
    pooled = NBestSpans.without_spans(1, SPANS_KEPT + len(distinct))
    pooled.no_answer[:] = found.no_answer[rows[0]] if best else 0.0
    for at, span in (*enumerate(best), *enumerate(distinct.values(), SPANS_KEPT)):
        pooled.starts[0, at], pooled.ends[0, at] = span.start, span.end
        pooled.scores[0, at] = span.log_odds + pooled.no_answer[0]

    places = {words: {span.document: span} for words, span in distinct.items()}
    for span, words in (span_at(row, 0) for row in rows[columns == 0] if np.isfinite(log_odds[row, 0])):
        places.get(words, {}).setdefault(span.document, span)
    return Pool(pooled, [list(each.values()) for each in places.values()])


class DocumentReader:
    """A loaded model that reads texts of any length and number, a bounded part at a time."""

    def __init__(self, folder: Path) -> None:
        self.model = load_model(folder)
        self._index = lru_cache(INDEXES_KEPT)(lambda texts: PassageIndex(list(map(encodable, texts))))

    def collection(self, named: Mapping[str | int, str]) -> Collection:
        """Makes a collection of texts by name, which shares the index of an equal one that was asked lately."""
        return _Texts(named, self._index)

    def predict(self, pairs: Sequence[tuple[str, str]], passages: int | str | None, advance: Advance) -> NBestSpans:
        """Returns a row of spans for each (question, context), reading a long context by its best passages."""
        whole: list[int] = []
        by_context: dict[str, list[int]] = {}
        for at, (_, context) in enumerate(pairs):
            is_whole = passages == "all" or (passages is None and len(context) <= LONGEST_READ_WHOLE)
            (whole if is_whole else by_context.setdefault(context, [])).append(at)

        parts = [NBestSpans.without_spans(0)]
        for first in range(0, len(whole), QUESTIONS_AT_ONCE):
            some = [pairs[at] for at in whole[first : first + QUESTIONS_AT_ONCE]]
            share = scaled(advance, len(some) / len(pairs))
            parts.append(self.model.predict(as_split(some), share, all_text=passages == "all"))
        cut = [at for places in by_context.values() for at in places]  # so that each context is indexed once
        asked = [(pairs[at][0], self.collection({0: pairs[at][1]})) for at in cut]
        pools = self.pools(asked, 0, passages, scaled(advance, len(cut) / max(1, len(pairs))))
        found = NBestSpans.joined(parts + [each.predictions for each, _ in pools])
        return replace(found.select(np.argsort(np.array(whole + cut, int))), questions=found.questions)

    def pools(
        self, asked: Sequence[tuple[str, Collection]], answers: int, passages: int | str | None, advance: Advance
    ) -> Iterator[tuple[Pool, Retrieved]]:
        """Yields the ranked spans of each (question, documents), with up to that many answers, and what was read."""
        kept, all_text = SPANS_A_PASSAGE if answers > 1 else SPANS_KEPT, passages == "all"
        for group in _groups(asked, None if all_text else int(passages or DEFAULT_PASSAGES)):
            pairs = [(question, passage.text) for question, chosen in group for passage in chosen.passages]
            share, first = scaled(advance, len(group) / len(asked)), 0
            found = self.model.predict(as_split(pairs), share, kept, all_text) if pairs else NBestSpans.without_spans(0)
            for _, chosen in group:
                rows = np.arange(first, first + len(chosen.passages))
                yield pool(chosen.passages, found.select(rows), answers), chosen
                first += len(rows)


def _groups(asked: Sequence[tuple[str, Collection]], count: int | None) -> Iterator[list[tuple[str, Retrieved]]]:
    """Yields groups of questions with their best passages, each about as large as can be read at once."""
    group: list[tuple[str, Retrieved]] = []
    size = 0
    for question, collection in asked:
        group.append((question, Retrieved(*collection.search(encodable(question), count))))
        size += len(group[-1][1].passages)
        if size >= PASSAGES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def as_split(pairs: Sequence[tuple[str, str]]) -> Split:
    """Makes a split of (question, context) pairs, in which questions share a context so that it is tokenized once."""
    contexts: dict[str, int] = {}
    questions = [
        Question(str(index), encodable(question), contexts.setdefault(context, len(contexts)))
        for index, (question, context) in enumerate(pairs)
    ]
    return Split([Context("", encodable(text)) for text in contexts], questions)
