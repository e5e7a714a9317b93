"""A split as arrays of tokens, with its answers as token positions."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainables.datasets.examples import UNPLACED, Question, Split
from trainables.tokenization.tokens import AnyTokenizer, EncodedTexts, Markers

LABEL = np.dtype([("context", "i8"), ("first", "i8"), ("last", "i8"), ("trainable", "?"), ("widened", "?")])
ANSWER_LENGTH_QUANTILE = 0.995
MOST_OTHER_ANSWERS = 7

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class EncodedSplit:
    """A tokenized split: the tokens of its questions and contexts, and where each answer lies among them."""

    texts: EncodedTexts
    """The tokens of every question, and then of every context."""
    labels: NDArray[np.void]
    """For each question, its context's index in `texts`, and its answer's tokens there or UNPLACED."""
    markers: Markers

    @classmethod
    def encode(cls, split: Split, tokenizer: AnyTokenizer) -> "EncodedSplit":
        """Tokenizes a split, and finds the tokens of each answer."""
        texts = tokenizer.encode([q.text for q in split.questions] + [c.text for c in split.contexts])
        labels = []
        for question in split.questions:
            context = len(split.questions) + question.context
            placed = question.start != UNPLACED and texts[context]["opens"].any()
            span = covering_tokens(texts[context], question.start, question.end) if placed else (UNPLACED, UNPLACED)
            widened = placed and _takes_in_more(texts[context], span, question, split.contexts[question.context].text)
            labels.append((context, *span, question.trainable, widened))
        return cls(texts, np.array(labels, dtype=LABEL), tokenizer.markers)

    @classmethod
    def load(cls, folder: Path, markers: Markers) -> "EncodedSplit":
        """Maps the arrays that `save` wrote into memory, so that workers share them."""
        tokens, bounds, labels = (
            np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in ("tokens", "bounds", "labels")
        )
        return cls(EncodedTexts(tokens, bounds), labels, markers)

    def save(self, folder: Path) -> None:
        """Writes the arrays into a new folder."""
        folder.mkdir()
        np.save(folder / "tokens.npy", self.texts.tokens)
        np.save(folder / "bounds.npy", self.texts.bounds)
        np.save(folder / "labels.npy", self.labels)

    def joined(self, other: "EncodedSplit") -> "EncodedSplit":
        """Returns a split of these questions followed by the other's."""
        ours, theirs = len(self.labels), len(other.labels)
        cuts = self.texts.bounds[ours], other.texts.bounds[theirs]
        own, added, lengths = self.texts.tokens, other.texts.tokens, (self.texts.lengths, other.texts.lengths)
        tokens = np.concatenate([own[: cuts[0]], added[: cuts[1]], own[cuts[0] :], added[cuts[1] :]])
        sizes = np.concatenate([[0], lengths[0][:ours], lengths[1][:theirs], lengths[0][ours:], lengths[1][theirs:]])
        labels = np.concatenate([self.labels, other.labels])
        labels["context"] += np.repeat([theirs, len(lengths[0])], [ours, theirs])
        return EncodedSplit(EncodedTexts(tokens, np.cumsum(sizes)), labels, self.markers)

    def answer_word_limit(self) -> int:
        """Returns the length, in words, that nearly all answers keep to."""
        answered = self.labels[self.labels["first"] != UNPLACED]
        offset, numbers = self.texts.bounds[answered["context"]], self.texts.tokens["word_number"]
        lengths = numbers[offset + answered["last"]] - numbers[offset + answered["first"]] + 1
        return math.ceil(np.quantile(lengths, ANSWER_LENGTH_QUANTILE))


def _takes_in_more(context: NDArray[np.void], span: tuple[int, int], question: Question, text: str) -> bool:
    """Tells whether the tokens hold letters or digits that the answer lacks. Scoring ignores other characters."""
    added = text[context["start"][span[0]] : question.start] + text[question.end : context["end"][span[1]]]
    return any(character.isalnum() for character in added)


def covering_tokens(context: NDArray[np.void], start: int, end: int) -> tuple[int, int]:
    """Returns the first and last token of the shortest permitted span that holds these characters."""
    # A hub tokenizer drops some characters, which can leave an answer's edge outside every token.
    opening = np.flatnonzero(context["opens"])
    first = opening[max(0, int(np.searchsorted(context["start"][opening], start, side="right")) - 1)]
    closing = first + np.flatnonzero(context["closes"][first:])
    last = closing[min(len(closing) - 1, int(np.searchsorted(context["end"][closing], end)))]
    return int(first), int(last)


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
