"""Each question's best spans by character offset: what every model gives, whatever its tokenizer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.batching.windows import Indices
from trainables.core.errors import Diverged
from trainables.core.formats import PREDICTIONS_FORMAT
from trainables.datasets.examples import Split
from trainables.scoring.abstaining import NEVER, Choices

SPANS_KEPT = 10
IMPOSSIBLE_BELOW = -1e8
AROUND_AN_ANSWER = " .,;:!?\"'()[]\u201c\u201d\u2018\u2019\u3002\uff0c"
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Predictions:
    """Row i is question `questions[i]`. Its spans come best first; unused slots are empty and score -inf."""

    questions: Indices
    starts: Indices
    ends: Indices
    scores: Scores
    no_answer: Scores
    """The lowest over the question's windows: one window that sees an answer is enough."""

    @classmethod
    def load(cls, path: Path, data_key: str) -> "Predictions | None":
        """None if they were made on other data."""
        with np.load(path) as stored:
            PREDICTIONS_FORMAT.check(int(stored["format"]), path)
            if str(stored.get("data")) != data_key:
                return None
            rows = np.arange(len(stored["ids"]))
            return cls(rows, stored["starts"], stored["ends"], stored["scores"], stored["no_answer"])

    @classmethod
    def without_spans(cls, count: int, kept: int = SPANS_KEPT) -> "Predictions":
        return keep_best_spans(np.arange(count), np.zeros((0, 3), int), np.zeros(0), np.zeros(count), kept)

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        """The parts' questions are numbered anew, one part after another."""
        columns = [np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)[1:]]
        return cls(np.arange(len(columns[0])), *columns)

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, Any]]) -> "Predictions":
        spans = np.array([(at, *span) for at, row in enumerate(rows) for span in row["spans"]]).reshape(-1, 4)
        no_answer = np.array([row["no_answer"] for row in rows])
        return keep_best_spans(np.arange(len(rows)), spans[:, :3].astype(int), spans[:, 3], no_answer)

    def to_rows(self) -> Iterator[dict[str, Any]]:
        """For JSON: each question's `spans` as start, end and score, and its score for `no_answer`."""
        for *columns, no_answer in zip(self.starts, self.ends, self.scores, self.no_answer.tolist(), strict=True):
            spans = zip(*(column.tolist() for column in columns), strict=True)
            yield {"spans": [span for span in spans if span[2] > -np.inf], "no_answer": no_answer}

    def save(self, path: Path, split: Split, data_key: str) -> None:
        ids = np.array([split.questions[index].id for index in self.questions])
        spans = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        with path.open("wb") as file:
            np.savez_compressed(
                file, allow_pickle=False, format=PREDICTIONS_FORMAT.version, data=data_key, ids=ids, **spans
            )

    @property
    def confidence(self) -> Scores:
        return np.maximum(self.scores[:, 0] - self.no_answer, -NEVER)

    def with_confidence(self, confidence: Scores) -> "Predictions":
        best = self.scores[:, 0]
        return replace(self, no_answer=np.where(np.isfinite(best), best - confidence, 0.0))

    def select(self, rows: Indices) -> "Predictions":
        return Predictions(*(getattr(self, field.name)[rows] for field in fields(self)))

    def contexts(self, split: Split) -> list[str]:
        return [split.contexts[split.questions[index].context].text for index in self.questions]

    def texts(self, split: Split) -> list[str]:
        spans = zip(self.contexts(split), self.starts[:, 0], self.ends[:, 0], strict=True)
        return [context[start:end] for context, start, end in spans]

    def without_repeats(self, contexts: Sequence[str]) -> "Predictions":
        """As if each best answer stood only once: the spans on its other occurrences score -inf.

        They agree with the best span, and would otherwise count as its rivals.
        """
        scores = self.scores.copy()
        for row, context in enumerate(contexts):
            starts, ends = self.starts[row], self.ends[row]
            best, *others = (words_of(context[start:end]) for start, end in zip(starts, ends, strict=True))
            for at in (at for at, words in enumerate(others, start=1) if words == best):
                if starts[at] >= ends[0] or ends[at] <= starts[0]:
                    scores[row, (starts < ends[at]) & (ends > starts[at])] = -np.inf
        return replace(self, scores=scores)

    def choices(self, split: Split) -> Choices:
        answers = [split.questions[index].answers for index in self.questions]
        return Choices.judge(self.texts(split), self.confidence, answers, self.contexts(split), split.segmentation)


def words_of(answer: str) -> str:
    """What two spans share if they are one answer: all but letter case, spacing and the punctuation around them."""
    words = " ".join(answer.casefold().split())
    return words.strip(AROUND_AN_ANSWER) or words


def merge_windows(
    question: Indices, starts: np.ndarray, ends: np.ndarray, scores: np.ndarray, no_answer: np.ndarray
) -> Predictions:
    """From each window's best spans and its score for no answer."""
    if not np.isfinite(no_answer).all():
        raise Diverged("the model's scores are not finite")
    questions, row = np.unique(question, return_inverse=True)
    lowest = np.full(len(questions), np.inf)
    np.minimum.at(lowest, row, no_answer)

    possible = scores > IMPOSSIBLE_BELOW
    spans, which = distinct_spans(row, starts, ends, possible)
    highest = np.full(len(spans), -np.inf)
    np.maximum.at(highest, which, scores[possible])  # windows overlap, so a span can come twice
    return keep_best_spans(questions, spans, highest, lowest, scores.shape[1])


def highest_by_question(question: Indices, log_odds: np.ndarray) -> Scores:
    """For each question, in ascending order, the highest log-odds of any window: one that sees an answer is enough."""
    if not np.isfinite(log_odds).all():
        raise Diverged("the model's scores are not finite")
    questions, row = np.unique(question, return_inverse=True)
    highest = np.full(len(questions), -np.inf)
    np.maximum.at(highest, row, log_odds)
    return highest


def keep_best_spans(
    questions: Indices, spans: Indices, scores: Scores, no_answer: Scores, count: int = SPANS_KEPT
) -> Predictions:
    """From distinct (row, start, end) triples in any order."""
    order = np.lexsort((-scores, spans[:, 0]))
    owner = spans[order, 0]
    rank = np.arange(len(order)) - np.searchsorted(owner, owner)
    kept, slot = order[rank < count], (owner[rank < count], rank[rank < count])
    shape = (len(questions), count)
    best = Predictions(questions, np.zeros(shape, int), np.zeros(shape, int), np.full(shape, -np.inf), no_answer)
    best.starts[slot], best.ends[slot], best.scores[slot] = spans[kept, 1], spans[kept, 2], scores[kept]
    return best


def distinct_spans(row: Indices, starts: Indices, ends: Indices, usable: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    """The distinct (row, start, end) triples among the usable slots, and which of them each such slot holds."""
    triples = np.stack([np.broadcast_to(row[:, None], starts.shape), starts, ends], axis=-1)[usable]
    order = np.lexsort(triples.T[::-1])  # several times quicker than np.unique over rows
    is_new = np.ones(len(order), dtype=bool)
    is_new[1:] = np.diff(triples[order], axis=0).any(axis=1)
    which = np.empty_like(order)
    which[order] = np.cumsum(is_new) - 1
    return triples[order[is_new]], which
