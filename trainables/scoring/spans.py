"""Each question's best spans by character offset, which every model gives, and how an ensemble combines them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainables.batching.encoded import Indices
from trainables.core.errors import Diverged
from trainables.core.upgrades import PREDICTIONS_FORMAT
from trainables.datasets.examples import Split
from trainables.models.config import EnsembleRule
from trainables.scoring.metrics import NEVER, Choices, classification_report

SPANS_KEPT = 10
IMPOSSIBLE_BELOW = -1e8
AROUND_AN_ANSWER = " .,;:!?\"'()[]\u201c\u201d\u2018\u2019\u3002\uff0c"
SPAN_ARRAYS = ("starts", "ends", "scores", "no_answer")
"""The arrays that are stored, each with a row for each question."""

Scores = NDArray[np.float64]

SMALLEST_SHARE = 1e-6
"""The least weight that a member counts with, which keeps the mean defined when every weight is 0."""
LOWEST_SCORE = -500.0
"""The least score that a span counts with, so that its exponential stays above 0."""


@dataclass(frozen=True)
class NBestSpans:
    """A model's raw output: each question's n-best spans with their scores, and its score for no answer.

    Row i is about question `questions[i]`. Its spans come best first, and unused slots are empty and score -inf.
    """

    questions: Indices
    starts: Indices
    ends: Indices
    scores: Scores
    no_answer: Scores
    """The lowest score for no answer among the question's windows, as one window that sees an answer is enough."""
    classifier_log_odds: Scores | None = None
    """A classifier's log-odds that each question has an answer, if one gated these spans."""

    @classmethod
    def load(cls, path: Path, data_key: str) -> "NBestSpans | None":
        """Reads the spans that `save` wrote. Returns None if they were made on other data."""
        with np.load(path) as stored:
            PREDICTIONS_FORMAT.check(int(stored["format"]), path)
            if str(stored.get("data")) != data_key:
                return None
            return cls(np.arange(len(stored["ids"])), *(stored[name] for name in SPAN_ARRAYS))

    @classmethod
    def without_spans(cls, count: int, kept: int = SPANS_KEPT) -> "NBestSpans":
        """Makes `count` rows that hold no span, as for empty contexts."""
        return keep_best_spans(np.arange(count), np.zeros((0, 3), int), np.zeros(0), np.zeros(count), kept)

    @classmethod
    def joined(cls, parts: Sequence["NBestSpans"]) -> "NBestSpans":
        """Puts the rows of the parts one after another, and numbers their questions anew."""
        columns = [np.concatenate([getattr(part, name) for part in parts]) for name in SPAN_ARRAYS]
        return cls(np.arange(len(columns[0])), *columns)

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, Any]]) -> "NBestSpans":
        """Rebuilds the spans from the rows that `to_rows` gave."""
        spans = np.array([(at, *span) for at, row in enumerate(rows) for span in row["spans"]]).reshape(-1, 4)
        no_answer = np.array([row["no_answer"] for row in rows])
        return keep_best_spans(np.arange(len(rows)), spans[:, :3].astype(int), spans[:, 3], no_answer)

    def to_rows(self) -> Iterator[dict[str, Any]]:
        """Yields a JSON row for each question: its `spans` as start, end and score, and its `no_answer` score."""
        for *columns, no_answer in zip(self.starts, self.ends, self.scores, self.no_answer.tolist(), strict=True):
            spans = zip(*(column.tolist() for column in columns), strict=True)
            yield {"spans": [span for span in spans if span[2] > -np.inf], "no_answer": no_answer}

    def save(self, path: Path, split: Split, data_key: str) -> None:
        """Writes the spans to an .npz file, with the ids of their questions and the key of their data."""
        ids = np.array([split.questions[index].id for index in self.questions])
        spans = {name: getattr(self, name) for name in SPAN_ARRAYS}
        with path.open("wb") as file:
            np.savez_compressed(
                file, allow_pickle=False, format=PREDICTIONS_FORMAT.version, data=data_key, ids=ids, **spans
            )

    @property
    def confidence(self) -> Scores:
        """Each question's log-odds of an answer, which is the lead of its best span over no answer."""
        return np.maximum(self.scores[:, 0] - self.no_answer, -NEVER)

    def with_confidence(self, confidence: Scores) -> "NBestSpans":
        """Returns the same spans, with the scores for no answer moved so that these are the log-odds."""
        best = self.scores[:, 0]
        return replace(self, no_answer=np.where(np.isfinite(best), best - confidence, 0.0))

    def gated_by(self, log_odds: Scores) -> "NBestSpans":
        """Applies paper 2's rule: this solver's span is the answer, and a classifier decides whether to give it."""
        return replace(self.with_confidence(log_odds), classifier_log_odds=log_odds)

    def by_expected_f1(self) -> "NBestSpans":
        """Moves to the front of each row the span that overlaps most with its ten best, weighted by their probability.

        This is minimum Bayes risk decoding, with F1 over characters. The scores stay in their order, so the chosen span
        takes the best score and a question's log-odds do not change.
        """
        starts, ends, scores = (each[:, :SPANS_KEPT] for each in (self.starts, self.ends, self.scores))
        sizes, exists = ends - starts, np.isfinite(scores)
        shared = np.minimum(ends[:, :, None], ends[:, None]) - np.maximum(starts[:, :, None], starts[:, None])
        f1 = 2 * shared.clip(0) / (sizes[:, :, None] + sizes[:, None]).clip(1)
        odds = np.exp(scores - np.where(exists[:, :1], scores[:, :1], 0.0))
        chosen = (exists * np.einsum("qij,qj->qi", f1, odds)).argmax(axis=1)
        order = np.argsort(np.arange(self.starts.shape[1]) != chosen[:, None], axis=1, kind="stable")
        starts, ends = (np.take_along_axis(each, order, axis=1) for each in (self.starts, self.ends))
        return replace(self, starts=starts, ends=ends)

    def select(self, rows: Indices) -> "NBestSpans":
        """Returns the spans of these rows, without a classifier's log-odds."""
        return NBestSpans(self.questions[rows], *(getattr(self, name)[rows] for name in SPAN_ARRAYS))

    def contexts(self, split: Split) -> list[str]:
        """Returns the text of each row's context."""
        return [split.contexts[split.questions[index].context].text for index in self.questions]

    def texts(self, split: Split) -> list[str]:
        """Returns the text of each row's best span, whether or not the model would give it."""
        spans = zip(self.contexts(split), self.starts[:, 0], self.ends[:, 0], strict=True)
        return [context[start:end] for context, start, end in spans]

    def without_repeats(self, contexts: Sequence[str]) -> "NBestSpans":
        """Returns the spans with those on another occurrence of the best answer scored -inf.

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
        """Judges each question's best span, and giving no answer, against the split's gold answers."""
        answers = [split.questions[index].answers for index in self.questions]
        return Choices.judge(self.texts(split), self.confidence, answers, self.contexts(split), split.segmentation)

    def metrics(self, split: Split, threshold: float | None = None) -> dict[str, float]:
        """Scores the best spans at `threshold`, or else at the best one. A classifier adds its own metrics."""
        choices = self.choices(split)
        metrics = choices.metrics(threshold)
        if self.classifier_log_odds is None:
            return metrics
        return metrics | classification_report(self.classifier_log_odds, choices.answerable)


def choose_decoding(likeliest_first: NBestSpans, split: Split) -> tuple[NBestSpans, bool]:
    """Reorders the spans by expected F1 if that scores higher on this split. Returns them, and whether it did.

    On a tie the likeliest span stays first, because expected F1 costs some exact matches.
    """
    if likeliest_first.classifier_log_odds is not None:  # A classifier gives its solver's span.
        return likeliest_first, False
    reordered = likeliest_first.by_expected_f1()
    gains = reordered.metrics(split)["f1"] > likeliest_first.metrics(split)["f1"]
    return reordered if gains else likeliest_first, gains


def words_of(answer: str) -> str:
    """Strips letter case, spacing and surrounding punctuation, so that two spans of one answer compare equal."""
    words = " ".join(answer.casefold().split())
    return words.strip(AROUND_AN_ANSWER) or words


def merge_windows(
    question: Indices, starts: np.ndarray, ends: np.ndarray, scores: np.ndarray, no_answer: np.ndarray
) -> NBestSpans:
    """Merges the best spans and the no-answer score of each window into one row for each question."""
    lowest = -highest_by_question(question, -no_answer)
    questions, row = np.unique(question, return_inverse=True)
    possible = scores > IMPOSSIBLE_BELOW
    spans, which = distinct_spans(row, starts, ends, possible)
    highest = np.full(len(spans), -np.inf)
    np.maximum.at(highest, which, scores[possible])  # windows overlap, so a span can come twice
    return keep_best_spans(questions, spans, highest, lowest, scores.shape[1])


def highest_by_question(question: Indices, scores: np.ndarray) -> Scores:
    """Returns each question's highest score among its windows, in the order of the questions' numbers."""
    if not np.isfinite(scores).all():
        raise Diverged("the model's scores are not finite")
    questions, row = np.unique(question, return_inverse=True)
    highest = np.full(len(questions), -np.inf)
    np.maximum.at(highest, row, scores)
    return highest


def keep_best_spans(
    questions: Indices, spans: Indices, scores: Scores, no_answer: Scores, count: int = SPANS_KEPT
) -> NBestSpans:
    """Keeps each row's `count` best spans, given distinct (row, start, end) triples in any order."""
    order = np.lexsort((-scores, spans[:, 0]))
    owner = spans[order, 0]
    rank = np.arange(len(order)) - np.searchsorted(owner, owner)
    kept, slot = order[rank < count], (owner[rank < count], rank[rank < count])
    shape = (len(questions), count)
    best = NBestSpans(questions, np.zeros(shape, int), np.zeros(shape, int), np.full(shape, -np.inf), no_answer)
    best.starts[slot], best.ends[slot], best.scores[slot] = spans[kept, 1], spans[kept, 2], scores[kept]
    return best


def distinct_spans(row: Indices, starts: Indices, ends: Indices, usable: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    """Returns the distinct (row, start, end) triples among the usable slots, and which of them each such slot holds."""
    triples = np.stack([np.broadcast_to(row[:, None], starts.shape), starts, ends], axis=-1)[usable]
    order = np.lexsort(triples.T[::-1])  # several times quicker than np.unique over rows
    is_new = np.ones(len(order), dtype=bool)
    is_new[1:] = np.diff(triples[order], axis=0).any(axis=1)
    which = np.empty_like(order)
    which[order] = np.cumsum(is_new) - 1
    return triples[order[is_new]], which


class Member(NamedTuple):
    """One model's vote in an ensemble."""

    predictions: NBestSpans
    weight: float
    is_classifier: bool


def combine(members: Sequence[Member], rule: EnsembleRule) -> NBestSpans:
    """Ranks spans by their weighted mean probability, and takes the weighted mean of the log-odds as the confidence.

    Under "gated", where there are both kinds, only classifiers decide whether to answer and only solvers choose the
    span.
    """
    classifiers = [member for member in members if member.is_classifier]
    solvers = [member for member in members if not member.is_classifier]
    voters, judges = (solvers or members, classifiers or members) if rule == "gated" else (members, members)

    questions = members[0].predictions.questions
    starts, ends, scores = (
        np.hstack([getattr(voter.predictions, name) for voter in voters]) for name in ("starts", "ends", "scores")
    )
    kept = scores.shape[1] // len(voters)
    shares = np.repeat(_shares(voters), kept)
    usable = np.isfinite(scores)
    spans, which = distinct_spans(np.arange(len(questions)), starts, ends, usable)
    chances = np.bincount(which, (shares * np.exp(np.maximum(scores, LOWEST_SCORE)))[usable], len(spans))
    voted = keep_best_spans(questions, spans, np.log(chances), np.zeros(len(questions)), kept)
    return voted.with_confidence(_shares(judges) @ np.stack([judge.predictions.confidence for judge in judges]))


def _shares(members: Sequence[Member]) -> np.ndarray:
    weights = np.maximum([member.weight for member in members], SMALLEST_SHARE)
    return weights / weights.sum()
