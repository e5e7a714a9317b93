"""Cutting question and context pairs into inputs of bounded length."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainables.batching.config import WindowConfig
from trainables.batching.encoded import EncodedSplit
from trainables.batching.focus import focused, sentence_starts
from trainables.datasets.examples import UNPLACED
from trainables.tokenization.tokens import count_within

Indices = NDArray[np.int64]
Arrays = dict[str, NDArray[np.generic]]


@dataclass(frozen=True)
class Windows:
    """Window i holds question `question[i]`, and `size[i]` tokens of its context from `offset[i]` on."""

    data: EncodedSplit
    config: WindowConfig
    question: Indices
    question_size: Indices
    offset: Indices
    size: Indices

    @classmethod
    def sliding(cls, data: EncodedSplit, config: WindowConfig, questions: Indices) -> "Windows":
        data = _as_read(data, config)
        question_size, context_size, room = _sizes(data, config, questions, config.window_length)
        stride = np.minimum(config.stride, room)  # a hub encoder's markers can leave less room than the config knew
        counts = 1 + -(-np.maximum(context_size - room, 0) // stride)
        offset = count_within(counts) * np.repeat(stride, counts)
        size = np.minimum(np.repeat(room, counts), np.repeat(context_size, counts) - offset)
        return cls(data, config, np.repeat(questions, counts), np.repeat(question_size, counts), offset, size)

    @classmethod
    def for_training(cls, data: EncodedSplit, config: WindowConfig, seed: int) -> "Windows":
        """Sliding windows, or with `crop_length` one window a question, placed at random around its answer."""
        questions = np.flatnonzero(_as_read(data, config).labels["trainable"])
        if not len(questions):
            raise ValueError(f"focus_length {config.focus_length} leaves no question its answer. Set it to null")
        if config.crop_length is None:
            return cls.sliding(data, config, questions)
        data = _as_read(data, config)
        question_size, context_size, room = _sizes(data, config, questions, config.crop_length)
        size = np.minimum(room, context_size)
        first, last = data.labels["first"][questions], data.labels["last"][questions]
        latest = np.where(first == UNPLACED, context_size - size, np.minimum(first, context_size - size))
        earliest = np.clip(last + 1 - size, 0, latest)
        offset = earliest + (np.random.default_rng(seed).random(len(size)) * (latest - earliest + 1)).astype(int)
        return cls(data, config, questions, question_size, offset, size)

    @classmethod
    def of_questions(cls, data: EncodedSplit, questions: Indices) -> "Windows":
        """CLS, the question and SEP, with none of the context."""
        config, nothing = WindowConfig(), np.zeros_like(questions)
        return cls(data, config, questions, _sizes(data, config, questions, config.window_length)[0], nothing, nothing)

    @property
    def lengths(self) -> Indices:
        return self.question_size + self.size + self.data.markers.count

    def gather(self, chosen: Indices, pad_to_multiple: int = 1) -> Arrays:
        """These windows, padded to [batch, length]: the tokens' fields, the two sides, and the labels."""
        question, offset, size = self.question[chosen], self.offset[chosen], self.size[chosen]
        question_size, labels, bounds = (
            self.question_size[chosen],
            self.data.labels[question],
            self.data.texts.bounds,
        )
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


def _as_read(data: EncodedSplit, config: WindowConfig) -> EncodedSplit:
    return focused(data, config.focus_length) if config.focus_length else data


def _sizes(
    data: EncodedSplit, config: WindowConfig, questions: Indices, length: int
) -> tuple[Indices, Indices, Indices]:
    """Tokens in each question once cut, in its context, and left for the context in a window."""
    lengths = data.texts.lengths
    question_size = np.minimum(lengths[questions], min(config.question_length, length - data.markers.count - 1))
    return (
        question_size,
        lengths[data.labels["context"][questions]],
        length - data.markers.count - question_size,
    )
