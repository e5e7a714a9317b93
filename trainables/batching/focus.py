"""Finds where sentences begin, and cuts each question's context down to the sentences that match it best."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.batching.encoded import EncodedSplit, Indices
from trainables.batching.ranking import idf
from trainables.datasets.examples import UNPLACED
from trainables.tokenization.tokens import STARTS_SENTENCE, EncodedTexts, count_within
from trainables.tokenization.words import CAPITALISED, RARITY_WEIGHTS, UNKNOWN_RARITY, identity

STOPS = [identity(mark) for mark in ".?!"]
CLOSERS = [identity(mark) for mark in "\"')\u201d"]
UNSPACED_STOPS = [identity(mark) for mark in "\u3002\uff1f\uff01"]
LONGEST_ABBREVIATION = 2

PAIRS_AT_ONCE = 250_000
"""The most pairs of a question and a sentence that are scored together, which bounds the memory."""
NEIGHBOUR_SHARES = (0.4, 0.2)
"""The shares of the scores one and two sentences away that a sentence gains, so that a hub encoder reads on."""


def sentence_starts(tokens: NDArray[np.void]) -> NDArray[np.bool_]:
    """Marks the tokens that begin a sentence, other than a text's first."""
    if tokens["boundary"].any():
        return tokens["boundary"] == STARTS_SENTENCE
    return _basic_sentence_starts(tokens)


def _basic_sentence_starts(tokens: NDArray[np.void]) -> NDArray[np.bool_]:
    """Marks each capital after a stop and a space, unless the stop closes an initial or a word like "St"."""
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
    """Gives each question a context of its own: its best sentence, and the next best while they fit `length` tokens.

    The answer has no say in the choice, nor have the other questions. A question that loses its answer is not trained
    on.
    """
    sentences = _SentenceIndex.of(data)
    chosen = [_best_sentences(data, sentences, some, length) for some in _in_parts(sentences.counts(data))]
    question, sentence = (np.concatenate(each) for each in zip(*chosen, strict=True))
    return _with_contexts(data, sentences.bounds, question, sentence)


@dataclass(frozen=True)
class _SentenceIndex:
    """An inverted index of the sentences of all contexts.

    Sentence i is the tokens from `bounds[i]` on, and text j is the sentences from `first[j]` on.
    """

    bounds: Indices
    first: Indices
    keys: Indices
    """A context and a stem in one number, sorted, once for each sentence that has the stem."""
    postings: Indices
    """The sentence behind each key."""

    @classmethod
    def of(cls, data: EncodedSplit) -> "_SentenceIndex":
        is_first = np.append(sentence_starts(data.texts.tokens), True)
        is_first[data.texts.bounds] = True
        bounds = np.flatnonzero(is_first)
        words, keys = _stem_keys(data.texts, len(data.labels), len(data.texts.bounds) - 1)
        order = np.argsort(keys, kind="stable")
        keys, postings = keys[order], (np.searchsorted(bounds, words, side="right") - 1)[order]
        is_new = (np.diff(keys, prepend=-1) != 0) | (np.diff(postings, prepend=-1) != 0)
        return cls(bounds, np.searchsorted(bounds, data.texts.bounds), keys[is_new], postings[is_new])

    def counts(self, data: EncodedSplit) -> Indices:
        """Returns the number of sentences in each question's context."""
        return np.diff(self.first)[data.labels["context"]]


def _stem_keys(texts: EncodedTexts, first: int, past: int) -> tuple[Indices, Indices]:
    """Returns the first token of each word of these texts, and the word's text and stem in one number."""
    words = texts.bounds[first] + np.flatnonzero(texts.tokens["opens"][texts.bounds[first] : texts.bounds[past]])
    text = np.searchsorted(texts.bounds, words, side="right") - 1
    return words, text << 32 | texts.tokens["stem"][words]


def _in_parts(counts: Indices) -> Iterator[slice]:
    edges = np.flatnonzero(np.diff(np.cumsum(counts) // PAIRS_AT_ONCE)) + 1
    return map(slice, [0, *edges], [*edges, len(counts)])


def _best_sentences(data: EncodedSplit, sentences: _SentenceIndex, some: slice, length: int) -> tuple[Indices, Indices]:
    """Returns the question and the sentence of each pair that is kept, in rising order."""
    context = data.labels["context"][some]
    first_sentence = sentences.first[context]
    counts = sentences.first[context + 1] - first_sentence

    # A candidate is a question with one sentence of its context.
    question, first_candidate = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts) - counts
    place = count_within(counts)
    sentence = first_sentence[question] + place
    asker, matched, weight = _shared_stems(data, sentences, some, counts)
    candidate = first_candidate[asker] + matched - first_sentence[asker]
    scores: NDArray[Any] = np.bincount(candidate, weight, len(question))
    if (data.texts.tokens["rarity"][:1] == UNKNOWN_RARITY).any():
        scores = _with_neighbours(scores, question)
    order = np.lexsort((-scores, question))

    sizes = (sentences.bounds[sentence + 1] - sentences.bounds[sentence])[order]
    total = np.cumsum(sizes)
    filled = total - (total - sizes)[first_candidate[question]]
    kept = np.sort(order[(filled <= length) | (place == 0)])
    return some.start + question[kept], sentence[kept]


def _shared_stems(
    data: EncodedSplit, sentences: _SentenceIndex, some: slice, counts: Indices
) -> tuple[Indices, Indices, NDArray[np.float64]]:
    """Returns a question of `some`, a sentence and a weight for each stem that both hold.

    Our own tokenizers know about what idf a word has in the training contexts, which is divided by the root of its
    document frequency among the context's sentences. A hub tokenizer knows none, so BM25's idf over those sentences
    stands in.
    """
    words, keys = _stem_keys(data.texts, some.start, some.stop)
    keys, at = np.unique(keys, return_index=True)
    asker, rarity = (keys >> 32) - some.start, data.texts.tokens["rarity"][words[at]]
    wanted = data.labels["context"][some][asker] << 32 | keys & 0xFFFFFFFF
    first = np.searchsorted(sentences.keys, wanted)
    document_frequency = np.searchsorted(sentences.keys, wanted, side="right") - first
    if (rarity == UNKNOWN_RARITY).any():
        weight = idf(counts[asker], document_frequency)
    else:
        weight = np.array(RARITY_WEIGHTS)[rarity] / np.sqrt(np.maximum(document_frequency, 1))
    term = np.repeat(np.arange(len(wanted)), document_frequency)
    return asker[term], sentences.postings[first[term] + count_within(document_frequency)], weight[term]


def _with_neighbours(scores: NDArray[Any], question: Indices) -> NDArray[np.float64]:
    spread = scores.astype(float)
    for distance, share in enumerate(NEIGHBOUR_SHARES, start=1):
        shares = share * (question[distance:] == question[:-distance])
        spread[distance:] += shares * scores[:-distance]
        spread[:-distance] += shares * scores[distance:]
    return spread


def _with_contexts(data: EncodedSplit, bounds: Indices, question: Indices, sentence: Indices) -> EncodedSplit:
    """Builds a split in which question `question[i]` reads the tokens from `bounds[sentence[i]]` to the next bound."""
    labels, questions = data.labels.copy(), len(data.labels)
    start, sizes = bounds[sentence], bounds[sentence + 1] - bounds[sentence]

    def kept_before(place: Indices) -> Indices:
        """Counts the tokens that each question reads before this place in its context."""
        token = data.texts.bounds[data.labels["context"]] + place
        return np.bincount(question, np.clip(token[question] - start, 0, sizes), questions).astype(np.int64)

    first, past = kept_before(labels["first"]), kept_before(labels["last"] + 1)
    is_placed = labels["first"] != UNPLACED
    is_kept = is_placed & (past - first == labels["last"] + 1 - labels["first"])
    labels["trainable"] &= is_kept | ~is_placed
    labels["first"], labels["last"] = np.where(is_kept, first, UNPLACED), np.where(is_kept, past - 1, UNPLACED)

    # A sentence that is read alone can be of any length, so the questions that read it share one copy.
    alone = np.bincount(question, minlength=questions)[question] == 1
    _, earliest, which = np.unique(sentence[alone], return_index=True, return_inverse=True)
    owner = np.arange(questions)
    owner[question[alone]] = question[alone][earliest][which]
    labels["context"] = questions + owner
    sizes = sizes * (owner[question] == question)

    asked = data.texts.bounds[: questions + 1]
    source = np.concatenate([np.arange(asked[-1]), np.repeat(start, sizes) + count_within(sizes)])
    ends = asked[-1] + np.cumsum(np.bincount(question, sizes, questions).astype(np.int64))
    return EncodedSplit(EncodedTexts(data.texts.tokens.take(source), np.append(asked, ends)), labels, data.markers)
