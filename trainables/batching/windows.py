"""Cuts questions and contexts into model inputs of bounded length, and orders those into training batches."""

from dataclasses import dataclass
from itertools import groupby
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from trainables.batching.config import WindowConfig
from trainables.batching.encoded import EncodedSplit, Indices
from trainables.batching.ranking import WindowIndex, focused, sentence_starts
from trainables.datasets.examples import UNPLACED
from trainables.tokenization.config import CLS, SEP
from trainables.tokenization.tokens import count_within
from trainables.tokenization.words import stem, word_hash

QUESTION_MARKS = [word_hash(stem(mark)) for mark in "?\uff1f\u061f"]
BATCHES_PER_POOL = 32
"""The number of shuffled batches among which windows are sorted by length."""

Arrays = dict[str, NDArray[np.generic]]


@dataclass(frozen=True)
class Windows:
    """A list of model inputs, each a question with a stretch of its context.

    Window i holds question `question[i]`, and `size[i]` tokens of its context from `offset[i]` on. No tokens are copied
    until `gather` is called.
    """

    data: EncodedSplit
    config: WindowConfig
    question: Indices
    question_size: Indices
    offset: Indices
    size: Indices
    other_answers: Indices | None = None
    """For each question, the first and last token of its further accepted answers."""

    @classmethod
    def sliding(
        cls, data: EncodedSplit, config: WindowConfig, questions: Indices, overlap: int | None = None
    ) -> "Windows":
        """Makes windows over each question's whole context, or only the best of them if `config.passages` is set.

        With `overlap`, a window shares that many tokens with the next, but always moves on, whatever `config.stride`.
        """
        data = _as_read(data, config)
        question_size, context_size, room = _sizes(data, config, questions, config.window_length)
        stride = np.minimum(config.stride, room)  # A hub encoder's markers can leave less room than the config knew.
        if overlap is not None:
            stride = np.maximum(room - overlap, 1)
        whole = 1 + -(-np.maximum(context_size - room, 0) // stride)  # This many windows cover each context.
        counts = whole if config.passages is None else np.minimum(whole, config.passages)
        offset = count_within(counts) * np.repeat(stride, counts)
        ends, contexts, too_long = np.cumsum(counts), data.labels["context"][questions], np.flatnonzero(counts < whole)
        for context, rows in groupby(sorted(too_long, key=contexts.item), key=contexts.item):
            index = WindowIndex(data, context)
            for row in rows:
                best = index.best(questions[row], np.arange(whole[row]) * stride[row], room[row], counts[row])
                offset[ends[row] - counts[row] : ends[row]] = best
        size = np.minimum(np.repeat(room, counts), np.repeat(context_size, counts) - offset)
        return cls(data, config, np.repeat(questions, counts), np.repeat(question_size, counts), offset, size)

    @classmethod
    def for_training(
        cls, data: EncodedSplit, config: WindowConfig, seed: int, empty_windows: float | None = None
    ) -> "Windows":
        """Makes sliding windows, or with `crop_length` one window a question, placed at random around its answer.

        Every window with an answer is kept. The others come from the best `config.passages` windows, and
        `empty_windows` caps how many there are to a question.
        """
        read = _as_read(data, config)
        questions = np.flatnonzero(read.labels["trainable"])
        if not len(questions):
            raise ValueError(f"focus_length {config.focus_length} leaves no question its answer. Set it to null")
        if config.crop_length is None:
            return cls._with_answers_and_others(data, config, questions, seed, empty_windows)
        question_size, context_size, room = _sizes(read, config, questions, config.crop_length)
        size = np.minimum(room, context_size)
        first, last = read.labels["first"][questions], read.labels["last"][questions]
        latest = np.where(first == UNPLACED, context_size - size, np.minimum(first, context_size - size))
        earliest = np.clip(last + 1 - size, 0, latest)
        offset = earliest + (np.random.default_rng(seed).random(len(size)) * (latest - earliest + 1)).astype(int)
        return cls(read, config, questions, question_size, offset, size)

    @classmethod
    def _with_answers_and_others(
        cls, data: EncodedSplit, config: WindowConfig, questions: Indices, seed: int, empty_windows: float | None
    ) -> "Windows":
        every = cls.sliding(data, config.model_copy(update={"passages": None}), questions)
        kept = every.holds_answer
        others = np.flatnonzero(~kept)
        if config.passages is not None:
            read = cls.sliding(data, config, questions)
            others = others[np.isin((every.question << 32 | every.offset)[others], read.question << 32 | read.offset)]
        if empty_windows is not None:
            others = np.random.default_rng(seed).permutation(others)
            # An unanswerable question keeps one window whatever the cap, so that its label is used.
            asked, first = np.unique(every.question[others], return_index=True)
            needed = first[~np.isin(asked, every.question[kept])]
            others = np.append(others[needed], np.delete(others, needed)[: round(empty_windows * len(questions))])
        kept[others] = True
        chosen = (each[kept] for each in (every.question, every.question_size, every.offset, every.size))
        return cls(every.data, config, *chosen)

    @classmethod
    def of_questions(cls, data: EncodedSplit, questions: Indices) -> "Windows":
        """Makes windows of CLS, the question and SEP, with none of the context."""
        config, nothing = WindowConfig(), np.zeros_like(questions)
        return cls(data, config, questions, _sizes(data, config, questions, config.window_length)[0], nothing, nothing)

    @property
    def lengths(self) -> Indices:
        """The number of tokens in each window, with its special tokens."""
        return self.question_size + self.size + self.data.markers.count

    @property
    def holds_answer(self) -> NDArray[np.bool_]:
        """Whether each window holds the whole of its question's answer."""
        labels = self.data.labels[self.question]
        return (labels["first"] >= self.offset) & (labels["last"] < self.offset + self.size)

    def lost_answers(self, whole: EncodedSplit) -> NDArray[np.bool_]:
        """Marks the questions of `whole` that are here, and whose answer starts in text that is not read."""
        firsts = self.data.labels["first"][self.question]
        lost = np.zeros(len(whole.labels), bool)
        lost[self.question] = whole.labels["first"][self.question] != UNPLACED
        lost[self.question[(firsts >= self.offset) & (firsts < self.offset + self.size)]] = False
        return lost

    def count_lost_answers(self, whole: EncodedSplit) -> int:
        """Counts the questions that `lost_answers` marks."""
        return int(np.count_nonzero(self.lost_answers(whole)))

    def gather(self, chosen: Indices, pad_to_multiple: int = 1) -> Arrays:
        """Builds a batch of the chosen windows, padded to [batch, length]: the tokens' fields, masks and labels."""
        question, offset, size = self.question[chosen], self.offset[chosen], self.size[chosen]
        question_size, labels, bounds = self.question_size[chosen], self.data.labels[question], self.data.texts.bounds
        markers, lengths = self.data.markers, question_size + size + self.data.markers.count
        length = min(-(-int(lengths.max()) // pad_to_multiple) * pad_to_multiple, self.config.window_length)

        first_at = np.full_like(size, len(markers.opening))
        middle_at = first_at + (question_size if self.config.question_first else size)
        second_at = middle_at + len(markers.middle)
        question_at, context_at = (first_at, second_at) if self.config.question_first else (second_at, first_at)
        into_question = np.arange(length) - question_at[:, None]
        into_context = np.arange(length) - context_at[:, None]
        in_question = (into_question >= 0) & (into_question < question_size[:, None])
        in_context = (into_context >= 0) & (into_context < size[:, None])
        for row in np.flatnonzero(bounds[question + 1] - bounds[question] > question_size):
            into_question[row, in_question[row]] = _part_that_asks(self.data.texts[question[row]], question_size[row])
        source = np.where(
            in_question,
            bounds[question][:, None] + into_question,
            (bounds[labels["context"]] + offset)[:, None] + into_context,
        )
        in_text = in_question | in_context
        tokens = self.data.texts.tokens.take(source * in_text)
        tokens.view(np.uint8).reshape(*tokens.shape, -1)[~in_text] = 0
        arrays = {name: np.ascontiguousarray(tokens[name]) for name in tokens.dtype.names or ()}
        present = np.arange(length) < lengths[:, None]
        arrays["id"][~present] = markers.pad
        places = (np.zeros_like(size), middle_at, lengths - len(markers.closing))
        for at, ids in zip(places, (markers.opening, markers.middle, markers.closing), strict=True):
            np.put_along_axis(arrays["id"], at[:, None] + np.arange(len(ids)), ids, axis=1)

        holds_answer = (labels["first"] >= offset) & (labels["last"] < offset + size)
        if self.other_answers is not None:
            first, last = np.moveaxis(self.other_answers[question] - offset[:, None, None], -1, 0)
            inside = holds_answer[:, None] & (first >= 0) & (last < size[:, None])
            arrays["other_first"], arrays["other_last"] = ((x + context_at[:, None]) * inside for x in (first, last))
        return {
            **arrays,
            "present": present,
            "sentence": (1 + np.cumsum(sentence_starts(tokens) & in_context, axis=1, dtype=np.int32)) * in_context,
            "in_second": present & (np.arange(length) >= second_at[:, None]),
            "in_question": in_question,
            "in_context": in_context,
            "answer_first": np.where(holds_answer, labels["first"] - offset + context_at, 0),
            "answer_last": np.where(holds_answer, labels["last"] - offset + context_at, 0),
        }


def _part_that_asks(question: NDArray[np.void], size: int) -> Indices:
    """Chooses the tokens to read of a question above `size`: its sentences that ask, and earlier ones that fit.

    A piece of a sentence misleads a reader, so one is read only where no whole sentence that asks will do.
    """
    marks = np.flatnonzero(np.isin(question["stem"], QUESTION_MARKS))
    sentence = np.cumsum(sentence_starts(question))
    asking, lengths = np.unique(sentence[marks]), np.bincount(sentence)
    room = size - lengths[asking].sum()
    if not len(marks) or room < 0:
        return _around_marks(marks + 1, len(question), size)
    read = set(asking)
    for before in (each for each in reversed(range(asking[-1])) if each not in asking):
        if (room := room - lengths[before]) < 0:
            break
        read.add(before)
    return np.flatnonzero(np.isin(sentence, list(read)))


def _around_marks(ends: Indices, length: int, size: int) -> Indices:
    """Chooses `size` tokens before the first and the last question mark, or with none the text's start and end."""
    half = size // 2
    first, last = (max(ends[0], half), max(ends[-1], size)) if len(ends) else (half, length)
    second = last - (size - half)
    first = min(first, second)
    return np.r_[first - half : first, second:last]


def _as_read(data: EncodedSplit, config: WindowConfig) -> EncodedSplit:
    return focused(data, config.focus_length) if config.focus_length else data


def _sizes(
    data: EncodedSplit, config: WindowConfig, questions: Indices, length: int
) -> tuple[Indices, Indices, Indices]:
    """Counts the tokens of each question once cut, of its context, and that a window has left for the context."""
    lengths = data.texts.lengths
    question_size = np.minimum(lengths[questions], min(config.question_length, length - data.markers.count - 1))
    for row in np.flatnonzero(lengths[questions] > question_size):
        question_size[row] = len(_part_that_asks(data.texts[questions[row]], question_size[row]))
    return (
        question_size,
        lengths[data.labels["context"][questions]],
        length - data.markers.count - question_size,
    )


class Gatherable(Protocol):
    """What `WindowBatches` needs of a list of windows."""

    @property
    def lengths(self) -> Indices:
        """The number of tokens in each window."""

    def gather(self, chosen: Indices, pad_to_multiple: int = 1) -> Arrays:
        """Builds a batch of the chosen windows."""


class WindowBatches:
    """Gives each step a batch of shuffled windows, all of one size and of similar lengths.

    A batch is a function of the seed and the step, so resuming needs no state.
    """

    def __init__(self, windows: Gatherable, batch_size: int, seed: int, pad_to_multiple: int) -> None:
        self._windows, self._batch_size, self._seed = windows, batch_size, seed
        self._pad_to_multiple = pad_to_multiple
        self._steps_per_epoch = -(-len(windows.lengths) // batch_size)
        self._shuffle(0)

    def __call__(self, step: int) -> Arrays:
        """Returns the batch of this step."""
        epoch, position = divmod(step, self._steps_per_epoch)
        if epoch != self._epoch:
            self._shuffle(epoch)
        return self._windows.gather(self._order[position], self._pad_to_multiple)

    def _shuffle(self, epoch: int) -> None:
        random, lengths = np.random.default_rng([self._seed, epoch]), self._windows.lengths
        # The last batch is filled up from the first, so that no window is dropped.
        order = np.resize(random.permutation(len(lengths)), (self._steps_per_epoch, self._batch_size))
        for first in range(0, len(order), BATCHES_PER_POOL):
            pool = order[first : first + BATCHES_PER_POOL]
            by_length = pool.ravel()[np.argsort(lengths[pool.ravel()], kind="stable")]
            pool[:] = random.permutation(by_length.reshape(pool.shape))
        self._epoch, self._order = epoch, order


class BlockBatches:
    """Gives each step a batch of blocks for pretraining.

    The shuffled examples are joined as context, SEP, question, SEP, and cut into blocks that open with CLS.
    """

    def __init__(self, data: EncodedSplit, block_length: int, batch_size: int, seed: int) -> None:
        self._data, self._seed = data, seed
        self._shape = (batch_size, block_length - 1)
        self._lengths = data.texts.lengths
        self._shuffle(0)

    def __call__(self, step: int) -> Arrays:
        """Returns the batch of this step."""
        size = self._shape[0] * self._shape[1]
        passes, positions = np.divmod(step * size + np.arange(size), self._pass_length)
        text, within = np.empty(size, np.int64), np.empty(size, np.int64)
        for number in np.unique(passes):
            if number != self._pass:
                self._shuffle(int(number))
            now = passes == number
            piece = np.searchsorted(self._starts, positions[now], side="right") - 1
            text[now], within[now] = self._texts[piece], positions[now] - self._starts[piece]
        in_text = within < self._lengths[text]
        tokens = self._data.texts.tokens.take((self._data.texts.bounds[text] + within) * in_text)
        return {
            "id": self._blocks(np.where(in_text, tokens["id"], SEP), CLS),
            "shape": self._blocks(tokens["shape"] * in_text, 0),
            "in_context": self._blocks(in_text & (text >= len(self._data.labels)), 0),
        }

    def _blocks(self, stream: np.ndarray, opening: int) -> np.ndarray:
        return np.insert(stream.reshape(self._shape), 0, opening, axis=1)

    def _shuffle(self, number: int) -> None:
        questions = np.random.default_rng([self._seed, number]).permutation(len(self._data.labels))
        self._pass = number
        self._texts = np.stack([self._data.labels["context"][questions], questions], axis=1).ravel()
        sizes = self._lengths[self._texts] + 1
        self._starts = np.cumsum(sizes) - sizes
        self._pass_length = int(sizes.sum())
