"""Where sentences begin, and each question's context cut down to the sentences that share most with it."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.batching.encoded import EncodedSplit
from trainables.datasets.examples import UNPLACED
from trainables.tokenization.tokens import EncodedTexts, count_within
from trainables.tokenization.words import CAPITALISED, RARITY_WEIGHTS, identity

STOPS = [identity(mark) for mark in ".?!"]
CLOSERS = [identity(mark) for mark in "\"')\u201d"]
UNSPACED_STOPS = [identity(mark) for mark in "\u3002\uff1f\uff01"]
LONGEST_ABBREVIATION = 2

Indices = NDArray[np.int64]


def sentence_starts(tokens: NDArray[np.void]) -> NDArray[np.bool_]:
    """A capital after a stop and a space, unless the stop closes an initial or "St"."""
    flat = tokens.ravel()
    first = np.flatnonzero(flat["opens"] & (np.diff(flat["word_number"], prepend=-1) != 0))
    word, start, is_capital = flat["word"][first], flat["start"][first], flat["shape"][first] == CAPITALISED
    end = flat["end"][np.append(first, len(flat))[1:] - 1]
    is_abbreviation = is_capital & (end - start <= LONGEST_ABBREVIATION)
    stops = np.isin(word, STOPS) & ~_of_word_before(is_abbreviation)
    stops |= np.isin(word, CLOSERS) & _of_word_before(stops)
    spaced = _of_word_before(stops) & is_capital & (start > _of_word_before(end))
    starts = np.zeros(len(flat), bool)
    starts[first] = spaced | _of_word_before(np.isin(word, UNSPACED_STOPS))
    return starts.reshape(tokens.shape)


def _of_word_before(values: NDArray[Any]) -> NDArray[Any]:
    return np.insert(values, 0, 0)[:-1]


@lru_cache(maxsize=2)  # train and dev, for every rung and probe
def focused(data: EncodedSplit, length: int) -> EncodedSplit:
    """Each question gets a context of its own: its best sentence, and the next best while they fit `length` tokens.

    The answer has no say in the choice. A question that loses its answer is not trained on.
    """
    tokens, bounds, labels = data.texts.tokens, data.texts.bounds, data.labels
    is_first = np.append(sentence_starts(tokens), True)
    is_first[bounds] = True
    sentence_bounds = np.flatnonzero(is_first)
    first_sentence = np.searchsorted(sentence_bounds, bounds)

    # A candidate is a question with one sentence of its context.
    counts = np.diff(first_sentence)[labels["context"]]
    question, first_candidate = np.repeat(np.arange(len(labels)), counts), np.cumsum(counts) - counts
    sentence = first_sentence[labels["context"]][question] + count_within(counts)
    asker, holder, weight = _shared_stems(data, np.cumsum(is_first) - 1)
    candidate = first_candidate[asker] + holder - first_sentence[labels["context"][asker]]
    order = np.lexsort((-np.bincount(candidate, weight, len(question)), question))

    sizes = np.diff(sentence_bounds)[sentence]
    total = np.cumsum(sizes[order])
    filled = total - (total - sizes[order])[first_candidate[question]]
    kept = np.sort(order[(filled <= length) | (count_within(counts) == 0)])
    source = np.repeat(sentence_bounds[sentence[kept]], sizes[kept]) + count_within(sizes[kept])
    return _with_contexts(data, np.repeat(question[kept], sizes[kept]), source)


def _shared_stems(data: EncodedSplit, sentence_of: Indices) -> tuple[Indices, Indices, NDArray[np.float64]]:
    """A question, a sentence and a weight for each stem that both hold. Stems in many sentences weigh less."""
    tokens, questions = data.texts.tokens, len(data.labels)
    words = np.flatnonzero(tokens["opens"])
    text = np.searchsorted(data.texts.bounds, words, side="right") - 1
    keys = text << 32 | tokens["stem"][words]
    asked_keys, at = np.unique(keys[text < questions], return_index=True)
    asker, weight = asked_keys >> 32, np.array(RARITY_WEIGHTS)[tokens["rarity"][words[at]]]

    order = np.argsort(keys[text >= questions], kind="stable")
    held_keys, holder = keys[text >= questions][order], sentence_of[words[text >= questions]][order]
    is_new = (np.diff(held_keys, prepend=-1) != 0) | (np.diff(holder, prepend=-1) != 0)
    held_keys, holder = held_keys[is_new], holder[is_new]

    wanted = data.labels["context"][asker] << 32 | asked_keys & 0xFFFFFFFF
    first = np.searchsorted(held_keys, wanted)
    found = np.searchsorted(held_keys, wanted, side="right") - first
    hits = np.repeat(first, found) + count_within(found)
    return np.repeat(asker, found), holder[hits], np.repeat(weight / np.sqrt(np.maximum(found, 1)), found)


def _with_contexts(data: EncodedSplit, owner: Indices, source: Indices) -> EncodedSplit:
    """Question `owner[i]` reads token `source[i]`. Both are in rising order."""
    labels, bounds, number = data.labels.copy(), data.texts.bounds, np.arange(len(data.labels))
    own_bounds, keys = np.searchsorted(owner, np.arange(len(labels) + 1)), owner << 32 | source
    first, past = (
        np.searchsorted(keys, number << 32 | np.maximum(bounds[labels["context"]] + place, 0)) - own_bounds[:-1]
        for place in (labels["first"], labels["last"] + 1)
    )
    is_placed = labels["first"] != UNPLACED
    is_kept = is_placed & (past - first == labels["last"] + 1 - labels["first"])
    labels["trainable"] &= is_kept | ~is_placed
    labels["first"], labels["last"] = np.where(is_kept, first, UNPLACED), np.where(is_kept, past - 1, UNPLACED)
    labels["context"] = len(labels) + number
    asked = bounds[len(labels)]
    tokens = data.texts.tokens.take(np.concatenate([np.arange(asked), source]))
    return EncodedSplit(
        EncodedTexts(tokens, np.append(bounds[: len(labels)], asked + own_bounds)), labels, data.markers
    )
