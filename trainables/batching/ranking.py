"""Chooses what text a model reads, by ranking windows, passages or sentences against the question."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainables.batching.encoded import EncodedSplit, Indices
from trainables.datasets.examples import UNPLACED
from trainables.tokenization.tokens import STARTS_SENTENCE, EncodedTexts, count_within
from trainables.tokenization.words import (
    CAPITALISED,
    IDF_OF_BUCKET,
    UNKNOWN_IDF_BUCKET,
    find_words,
    stem,
    word_hash,
    word_spans,
)

# Three sizes of text are ranked. Saved models depend on each formula, so the differences must stay:
# - `WindowIndex` ranks the token windows of one context by BM25, without the correction for length.
# - `PassageIndex` ranks passages of plain text from many documents by full BM25, and ignores punctuation.
# - `focused` ranks the sentences of one context by the idf of the stems that they hold, however often they hold them.

K1, B = 1.2, 0.75
"""BM25's constants for the saturation of term frequency and for length, at their usual values."""

PASSAGE_WORDS = 160
PASSAGE_STRIDE = 120
LONGEST_UNCUT = 240
"""The most words of a document that stays one passage. A punctuation mark counts as a word."""

_stem = lru_cache(maxsize=100_000)(stem)

STOPS = [word_hash(mark) for mark in ".?!"]
CLOSERS = [word_hash(mark) for mark in "\"')\u201d"]
UNSPACED_STOPS = [word_hash(mark) for mark in "\u3002\uff1f\uff01"]
LONGEST_ABBREVIATION = 2

PAIRS_AT_ONCE = 250_000
"""The most pairs of a question and a sentence that are scored together, which bounds the memory."""
NEIGHBOUR_SHARES = (0.4, 0.2)
"""The shares of the scores one and two sentences away that a sentence gains, so that a hub encoder reads on."""


def idf(total: int | Indices, document_frequency: int | Indices) -> NDArray[np.float64]:
    """Returns BM25's inverse document frequency of a term that stands in that many of `total` pieces of text."""
    return np.log1p((total - document_frequency + 0.5) / (document_frequency + 0.5))


def saturated(term_frequency: Indices, relative_length: float | NDArray[Any] = 1.0) -> NDArray[np.float64]:
    """Returns BM25's weight for a term's count in a piece of text, given the piece's length relative to the mean."""
    return term_frequency / (term_frequency + K1 * (1 - B + B * relative_length))


def top_ranked(scores: NDArray[np.float64], count: int) -> Indices:
    """Returns the places of the `count` highest scores, best first. Of equal scores the earlier wins."""
    return np.argsort(-scores, kind="stable")[:count]


class WindowIndex:
    """Ranks the windows of one long context, for a model whose setting `passages` has it read only the best few.

    The context's stems are sorted, so that a term's count in any window takes two binary searches.
    """

    def __init__(self, data: EncodedSplit, context: int) -> None:
        tokens = data.texts[context]
        words = np.flatnonzero(tokens["opens"])
        self._data, self._keys = data, np.sort(tokens["stem"][words].astype(np.int64) << 32 | words)

    def best(self, question: int, offsets: Indices, room: int, count: int) -> Indices:
        """Returns the offsets of the `count` best windows of `room` tokens, in the order of the text."""
        terms = np.unique(self._data.texts[question]["stem"]).astype(np.int64)[:, None] << 32
        before = np.searchsorted(self._keys, terms | offsets)
        term_frequency = np.searchsorted(self._keys, terms | offsets + room) - before
        # Windows are nearly all of one length, so their length is left out.
        scores = idf(len(offsets), np.count_nonzero(term_frequency, axis=1)) @ saturated(term_frequency)
        return offsets[np.sort(top_ranked(scores, count))]


class Passage(NamedTuple):
    """A piece of a document, with the document's number and the character at which the piece starts."""

    document: int
    start: int
    text: str

    @property
    def end(self) -> int:
        """The character of the document after the passage's last."""
        return self.start + len(self.text)


class PassageIndex:
    """An inverted index of the passages of several documents. It works on plain text, so it suits any model."""

    def __init__(self, documents: Sequence[str]) -> None:
        self.passages: list[Passage] = []
        postings: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        lengths = []
        for number, text in enumerate(documents):
            for start, end, stems in cut_into_passages(text):
                for term, count in Counter(stems).items():
                    postings[term].append((len(self.passages), count))
                self.passages.append(Passage(number, start, text[start:end]))
                lengths.append(len(stems))
        self._postings = {term: np.array(each, np.int32).T for term, each in postings.items()}
        self._relative_lengths = np.array(lengths) * len(lengths) / max(1, sum(lengths))

    def best(self, question: str, count: int | None) -> list[Passage]:
        """Returns the `count` passages that match the question best, or all of them if `count` is None."""
        if count is None or count >= len(self.passages):
            return self.passages
        scores = np.zeros(len(self.passages))
        for term in search_terms(question):
            if term in self._postings:
                rows, term_frequency = self._postings[term]
                scores[rows] += idf(len(scores), len(rows)) * saturated(term_frequency, self._relative_lengths[rows])
        return [self.passages[at] for at in top_ranked(scores, count)]


def search_terms(question: str) -> list[str]:
    """Returns the distinct stems of a question's words, without its punctuation."""
    return [term for term in dict.fromkeys(map(_stem, find_words(question))) if any(map(str.isalnum, term))]


def cut_into_passages(text: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yields each passage's characters and stems. The last is moved back to be as long as the others."""
    spans = word_spans(text)
    stems = [_stem(text[start:end]) for start, end in spans]
    if len(spans) > LONGEST_UNCUT:
        last = len(spans) - PASSAGE_WORDS
        for first in (*range(0, last, PASSAGE_STRIDE), last):
            yield spans[first][0], spans[first + PASSAGE_WORDS - 1][1], stems[first : first + PASSAGE_WORDS]
    elif spans:
        yield 0, len(text), stems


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


@lru_cache(maxsize=2)  # Every rung and probe asks for the same train and dev.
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
    if (data.texts.tokens["rarity"][:1] == UNKNOWN_IDF_BUCKET).any():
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
    if (rarity == UNKNOWN_IDF_BUCKET).any():
        weight = idf(counts[asker], document_frequency)
    else:
        weight = np.array(IDF_OF_BUCKET)[rarity] / np.sqrt(np.maximum(document_frequency, 1))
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
