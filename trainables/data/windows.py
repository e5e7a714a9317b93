"""Cutting question and context pairs into inputs of bounded length."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainables.data.config import CLS, MARKERS_PER_WINDOW, SEP, WindowConfig
from trainables.data.encoded import EncodedSplit
from trainables.data.examples import UNPLACED
from trainables.data.tokenizer import TOKEN, count_within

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
        question_size, context_size, room = _sizes(data, config, questions, config.window_length)
        counts = 1 + -(-np.maximum(context_size - room, 0) // config.stride)
        offset = count_within(counts) * config.stride
        size = np.minimum(np.repeat(room, counts), np.repeat(context_size, counts) - offset)
        return cls(data, config, np.repeat(questions, counts), np.repeat(question_size, counts), offset, size)

    @classmethod
    def for_training(cls, data: EncodedSplit, config: WindowConfig, seed: int) -> "Windows":
        """Sliding windows, or with `crop_length` one window a question, placed at random around its answer."""
        questions = np.flatnonzero(data.labels["trainable"])
        if config.crop_length is None:
            return cls.sliding(data, config, questions)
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
        return self.question_size + self.size + MARKERS_PER_WINDOW

    def gather(self, chosen: Indices, pad_to_multiple: int = 1) -> Arrays:
        """These windows, padded to [batch, length]: the fields of TOKEN, the two sides, and the labels."""
        question, offset, size = self.question[chosen], self.offset[chosen], self.size[chosen]
        question_size, labels, bounds = (
            self.question_size[chosen],
            self.data.labels[question],
            self.data.texts.bounds,
        )
        longest = int((question_size + size).max()) + MARKERS_PER_WINDOW
        length = min(-(-longest // pad_to_multiple) * pad_to_multiple, self.config.window_length)

        one = np.ones_like(size)
        separator = 1 + (question_size if self.config.question_first else size)
        question_at, context_at = (one, separator + 1) if self.config.question_first else (separator + 1, one)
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
        arrays = {name: tokens[name] * in_text for name in TOKEN.names or ()}
        arrays["id"][:, 0] = CLS
        arrays["id"][np.arange(len(chosen)), separator] = SEP

        holds_answer = (labels["first"] >= offset) & (labels["last"] < offset + size)
        return {
            **arrays,
            "in_question": in_question,
            "in_context": in_context,
            "answer_first": np.where(holds_answer, labels["first"] - offset + context_at, 0),
            "answer_last": np.where(holds_answer, labels["last"] - offset + context_at, 0),
        }


def _sizes(
    data: EncodedSplit, config: WindowConfig, questions: Indices, length: int
) -> tuple[Indices, Indices, Indices]:
    """Tokens in each question once cut, in its context, and left for the context in a window."""
    lengths = data.texts.lengths
    question_size = np.minimum(lengths[questions], config.question_length)
    return (
        question_size,
        lengths[data.labels["context"][questions]],
        length - MARKERS_PER_WINDOW - question_size,
    )
