"""Answers with any of our models as the question answering pipeline of `transformers` 4 did."""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.core.errors import InputError
from trainables.core.files import check_context_length
from trainables.inference.answerer import MOST_ANSWERS
from trainables.inference.answering import ALL_TEXT, LoadedEnsemble, Network
from trainables.inference.documents import as_split
from trainables.inference.onnx_backend import Array, WindowOutputs, best_window_spans
from trainables.scoring.spans import (
    IMPOSSIBLE_BELOW,
    LOWEST_SCORE,
    Member,
    NBestSpans,
    combine,
    highest_by_question,
    keep_best_spans,
)
from trainables.tokenization.tokenizers import HubTokenizer

ANSWER_TOKENS, OVERLAP, QUESTION_TOKENS = 15, 128, 64
"""The pipeline's defaults for `max_answer_len`, `doc_stride` and `max_question_len`."""
MOST_TOKENS = 2**20
"""The most that an option may count. It is beyond any window, and keeps sums of options from overflowing."""
LONGEST_QUESTION = 10_000
"""The most characters in a question."""
LEAST_STEP, FEW_WINDOWS = 32, 100
"""The windows of a context must each bring this many new tokens, unless there are only this few."""
CHARACTERS_AT_ONCE = 200_000
PAIRS_AT_ONCE = 1000
MOST_CANDIDATES = 50_000
"""The most distinct answers that are remembered while a context is read. Beyond that, the worse half is dropped."""

Pair = tuple[str, str]


class PipelineOptions(BaseModel):
    """The options of the question answering pipeline. One that is None takes the default for the model."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    top_k: int = Field(1, ge=1, le=MOST_ANSWERS, description="The most answers to give, the best first.")
    max_answer_len: int | None = Field(
        None,
        ge=1,
        le=MOST_TOKENS,
        description="The most tokens in an answer. By default 15, or the length that Spantune fitted for the model.",
    )
    doc_stride: int | None = Field(
        None,
        ge=0,
        le=MOST_TOKENS,
        description="The tokens that a window shares with the next. By default 128 or half a window, whichever is "
        "less, or as Spantune trained the model.",
    )
    max_seq_len: int | None = Field(
        None,
        ge=16,
        le=MOST_TOKENS,
        description="The most tokens in a window, with the question. By default 384, or as Spantune trained the "
        "model. No window is longer than the model can read.",
    )
    max_question_len: int | None = Field(
        None,
        ge=1,
        le=MOST_TOKENS,
        description="The most tokens that are read of a question. By default as many as fit, or as Spantune trained "
        "the model.",
    )
    handle_impossible_answer: bool = Field(False, description="Whether the empty answer competes with the others.")
    align_to_words: bool = Field(True, description="Whether an answer that cuts a word is widened to take it in.")


def answer_as_pipeline(
    model: Network | LoadedEnsemble, pairs: Iterable[Pair], options: PipelineOptions, batch_size: int | None = None
) -> list[list[dict[str, Any]]]:
    """Returns one to `top_k` answers for each (question, context), with `score`, `start`, `end` and `answer`.

    The network gets at most `batch_size` windows at once. Raises InputError for a bad pair, and for options that do
    not suit the model or a pair.
    """
    results = []
    for group in _groups([_checked(pair, index) for index, pair in enumerate(pairs)]):
        found = _read(model, group, options, batch_size)
        for row, (_, context) in zip(found.to_rows(), group, strict=True):
            results.append(_ranked(row["spans"], row["no_answer"] + model.threshold, context, options))
    return results


def _checked(pair: Pair, index: int) -> Pair:
    for name, text in zip(("question", "context"), pair, strict=True):
        if not isinstance(text, str):
            raise InputError(f"the {name} of pair {index} is of type {type(text).__name__}. Give a string.")
        if not text:
            raise InputError(f"the {name} of pair {index} is empty. Fill it in, or remove the pair.")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the {name} of pair {index} is not valid Unicode at character {error.start}.") from None
    question, context = pair
    if len(question) > LONGEST_QUESTION:
        raise InputError(
            f"pair {index}: the question has {len(question):,} characters, and the limit is {LONGEST_QUESTION:,}."
        )
    check_context_length(context, f"pair {index}")
    return question, context


def _groups(pairs: list[Pair]) -> Iterator[list[Pair]]:
    """Cuts the pairs into runs that are read together, so that memory does not grow with their number."""
    group: list[Pair] = []
    size = 0
    for pair in pairs:
        group.append(pair)
        size += sum(map(len, pair))
        if size >= CHARACTERS_AT_ONCE or len(group) == PAIRS_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _read(
    model: Network | LoadedEnsemble, pairs: list[Pair], options: PipelineOptions, batch_size: int | None
) -> NBestSpans:
    """Returns each pair's best answers, with the logarithms of their scores and of the empty answer's."""
    if isinstance(model, LoadedEnsemble):
        members = [
            Member(_read(each, pairs, options, batch_size), weight, judges) for each, weight, judges in model.members
        ]
        return combine(members, model.rule)
    data = _encoded(model, pairs)
    if not data.texts.lengths[len(pairs) :].any():  # No context has a token to make a window of.
        return NBestSpans.without_spans(len(pairs), _kept(options))
    windows = _windows(model, data, options)
    outputs = model.outputs(windows, batch_size)
    if model.solver:
        log_odds = highest_by_question(windows.question, np.array([each for _, (each,) in outputs]))
        return _read(model.solver, pairs, options, batch_size).gated_by(log_odds)
    counts = np.bincount(windows.question).tolist()
    return NBestSpans.joined(
        [_decode(model, islice(outputs, count), pair[1], options) for count, pair in zip(counts, pairs, strict=True)]
    )


def _is_download(network: Network) -> bool:
    """Tells whether a solver is as it came from the hub. Any other has a limit to its answers that was fitted."""
    is_unfitted = network.max_answer_words == network.windows.window_length
    return is_unfitted and not network.solver and isinstance(network.tokenizer, HubTokenizer)


def _kept(options: PipelineOptions) -> int:
    """Returns how many spans the pipeline takes from each window. It matters, as the scores of equal texts add up."""
    return 2 * options.top_k + 10 if options.align_to_words else options.top_k


def _encoded(network: Network, pairs: list[Pair]) -> EncodedSplit:
    """Tokenizes the pairs as the network learned to read them."""
    tokenizer = network.tokenizer
    if _is_download(network):
        assert isinstance(tokenizer, HubTokenizer)
        tokenizer = replace(tokenizer, whole_words=False)
    else:
        pairs = [(" ".join(question.split()), context) for question, context in pairs]
    return EncodedSplit.encode(as_split(pairs), tokenizer)


def _windows(network: Network, data: EncodedSplit, options: PipelineOptions) -> Windows:
    """Cuts the contexts as the options say. Where they say nothing, a model of ours reads as it was trained to."""
    own, questions = network.windows, np.arange(len(data.labels))
    length = min(options.max_seq_len or own.window_length, network.longest_window)
    overlap = min(length // 2, OVERLAP) if options.doc_stride is None else options.doc_stride
    if _is_download(network):
        asked = options.max_question_len or max(QUESTION_TOKENS, length - data.markers.count - overlap - LEAST_STEP)
    else:
        asked = min(options.max_question_len or own.question_length, own.question_length)
        if length == own.window_length and options.doc_stride is None:
            return Windows.sliding(data, own.model_copy(update={"question_length": asked}), questions)
    config = own.model_copy(update={**ALL_TEXT, "window_length": length, "question_length": asked})
    windows = Windows.sliding(data, config, questions, overlap)
    _, first, counts = np.unique(windows.question, return_index=True, return_counts=True)
    for room, count in zip(windows.size[first].tolist(), counts.tolist(), strict=True):
        if count > 1 and room - overlap < (LEAST_STEP if count > FEW_WINDOWS else 1):
            raise InputError(
                f"a window of {length} tokens holds {room} of the context beside the question, and doc_stride "
                f"{overlap} leaves too few of them new. Lower doc_stride or max_question_len, or raise max_seq_len."
            )
    return windows


@dataclass(slots=True)
class _Candidate:
    score: float
    start: int
    end: int


class _Candidates:
    """The answers found in one context. Those with the same text, but for case, add up at the first one's place."""

    def __init__(self, context: str) -> None:
        self._context = context
        self._by_text: dict[int, _Candidate] = {}

    def add(self, start: int, end: int, log_score: float) -> None:
        key = hash(self._context[start:end].lower())  # The texts themselves could fill the memory.
        self._by_text.setdefault(key, _Candidate(0.0, start, end)).score += math.exp(max(log_score, LOWEST_SCORE))
        if len(self._by_text) > MOST_CANDIDATES:
            self._by_text = dict(self._highest(MOST_CANDIDATES // 2))

    def best(self, count: int) -> list[_Candidate]:
        return [candidate for _, candidate in self._highest(count)]

    def _highest(self, count: int) -> list[tuple[int, _Candidate]]:
        return heapq.nlargest(count, self._by_text.items(), key=lambda item: item[1].score)


def _decode(network: Network, outputs: Iterable[WindowOutputs], context: str, options: PipelineOptions) -> NBestSpans:
    """Makes one row of the best answers in the windows of one context."""
    candidates, likeliest, no_answer = _Candidates(context), -math.inf, 0.0
    for window, (start, end) in outputs:
        no_answer = min(no_answer, float(start[0] + end[0]))
        for first, past, log_score in _spans(network, window, start, end, options):
            candidates.add(first, past, log_score)
            likeliest = max(likeliest, log_score)
    best = candidates.best(_kept(options))
    places = np.array([(0, each.start, each.end) for each in best], int).reshape(-1, 3)
    scores = np.log([each.score for each in best])
    found = keep_best_spans(np.arange(1), places, scores, np.array([no_answer]), _kept(options))
    # A threshold is fitted on the lead of the likeliest span alone, before any scores are added up.
    is_fitted = network.threshold or not _is_download(network)
    return found.with_confidence(np.array([likeliest - no_answer])) if is_fitted and best else found


def _spans(
    network: Network, window: dict[str, Array], start: Array, end: Array, options: PipelineOptions
) -> Iterator[tuple[int, int, float]]:
    """Yields the characters and the log-probability of a window's best spans, the best first."""
    if not window["in_context"].any():
        return
    if options.max_answer_len or _is_download(network):
        counted, limit = window | {"word_number": np.arange(len(start))}, options.max_answer_len or ANSWER_TOKENS
    else:
        counted, limit = window, network.max_answer_words
    first, last, scores = best_window_spans(start, end, counted, limit, _kept(options))
    if options.align_to_words:
        # A token that can be no edge, such as a lone space, belongs to no word.
        word = np.where(window["in_context"] & (window["opens"] | window["closes"]), window["word_number"], -1)
        run = np.cumsum(np.diff(word, prepend=-1) != 0)
        first, last = np.searchsorted(run, run[first]), np.searchsorted(run, run[last], side="right") - 1
    for at in np.argsort(-scores, kind="stable"):
        if scores[at] > IMPOSSIBLE_BELOW:
            yield int(window["start"][first[at]]), int(window["end"][last[at]]), float(scores[at])


def _ranked(
    spans: list[tuple[int, int, float]], no_answer: float, context: str, options: PipelineOptions
) -> list[dict[str, Any]]:
    """Returns the results for one pair, given the logarithm of each span's score and of the empty answer's."""
    candidates = _Candidates(context)
    for span in spans:  # An ensemble's members may have found one text in different places.
        candidates.add(*span)
    best = candidates.best(options.top_k)
    if options.handle_impossible_answer:
        # A threshold or a classifier can lift the empty answer far above 1. It keeps its rank, but not that score.
        ceiling = max(1.0, best[0].score) if best else 1.0
        empty = math.exp(min(no_answer, math.log(ceiling))) if best else ceiling
        is_first = bool(best) and no_answer > math.log(best[0].score)
        best.insert(0 if is_first else sum(each.score >= empty for each in best), _Candidate(empty, 0, 0))
    return [
        {"score": each.score, "start": each.start, "end": each.end, "answer": context[each.start : each.end]}
        for each in best[: options.top_k] or [_Candidate(0.0, 0, 0)]
    ]
