"""Generates cloze questions from the contexts, on which an encoder learns to select spans before it sees the labels.

No grammar or tagger is used. Each labelled question is a template, which shows what an answer looks like and with which
words it is asked for.
"""

import random
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from trainables.datasets.examples import UNPLACED, Question, Split
from trainables.tokenization.words import (
    DIGIT,
    DOCUMENT_FREQUENCY_BOUNDS,
    Span,
    find_words,
    sentence_offsets,
    shape,
    stem,
    word_spans,
)

CLOZE_VERSION = 1
FEWEST_CONTEXTS_OF_A_COMMON_WORD = 3
TRIES_TO_PLACE_AN_ANSWER = 20
LONGEST_FRAME, FARTHEST_WORD, MOST_COPIED_WORDS = 4, 14, 16
"""Limits, in words, on each end of a template's question, on the reach around an answer, and on the copied words."""
SHUFFLE_REACH = 2.5
EDGE = ""
"""The word class of what lies before and after a sentence."""


@dataclass(frozen=True)
class _Sentence:
    """A sentence of a context, as its words with their characters and their classes."""

    context: int
    spans: list[Span]
    words: list[str]
    classes: list[str]
    """The class of each word, and then `EDGE`, which thus stands both at index -1 and past the last word."""


class _Answer(NamedTuple):
    """A span of words in a sentence. Both `first` and `last` are inclusive."""

    sentence: _Sentence
    first: int
    last: int

    @property
    def opening(self) -> tuple[str, str]:
        """The classes of the word before the span and of its first word."""
        return self.sentence.classes[self.first - 1], self.sentence.classes[self.first]

    @property
    def closing(self) -> tuple[str, str]:
        """The classes of the span's last word and of the word after it."""
        return self.sentence.classes[self.last], self.sentence.classes[self.last + 1]


class _Template(NamedTuple):
    """A labelled answer, with the words of its question that come before and after those copied from the context."""

    answer: _Answer
    before: list[str]
    after: list[str]


def cloze_questions(train: Split, count: int, dropout: float, seed: int) -> Split:
    """Returns the contexts of `train` with `count` new questions, about as often unanswerable as the real ones.

    `dropout` is the share of the words around an answer that its question leaves out.
    """
    generator = _ClozeGenerator(train, dropout, random.Random(seed))
    return replace(train, questions=[generator.question(f"cloze-{number}") for number in range(count)])


class _ClozeGenerator:
    """Learns templates from the labelled questions of a split, and generates questions that take after them."""

    def __init__(self, train: Split, dropout: float, rng: random.Random) -> None:
        self._train, self._dropout, self._rng = train, dropout, rng
        texts = [context.text for context in train.contexts]
        spans = [word_spans(text, segmentation=train.segmentation) for text in texts]
        held = [{text[start:end].lower() for start, end in each} for text, each in zip(texts, spans, strict=True)]
        often = max(FEWEST_CONTEXTS_OF_A_COMMON_WORD, DOCUMENT_FREQUENCY_BOUNDS[0] * len(texts))
        self._common = {word for word, n in Counter(word for each in held for word in each).items() if n >= often}
        self._sentences = [self._split_sentences(number, text, spans[number]) for number, text in enumerate(texts)]
        self._templates: list[_Template] = []
        self._paraphrase_words: dict[bool, list[str]] = {True: [], False: []}
        """The words of real questions that their contexts lack, by whether the question has an answer."""
        stems = [set(map(stem, each)) for each in held]
        for question in train.questions:
            self._learn_from(question, stems[question.context])
        if not self._templates:
            raise ValueError("the objective cloze needs a training question whose answer is made of words")
        self._unanswerable_share = train.counts()["unanswerable"] / len(train.questions)
        self._openings = self._places_of({template.answer.opening for template in self._templates})

    def question(self, name: str) -> Question:
        """Generates one question: the words of a random template around words copied from beside a similar span."""
        rng = self._rng
        template = rng.choice(self._templates)
        sentence, first, last = answer = self._similar_span(template.answer)
        words = copied = self._words_around(answer)
        if rng.random() < self._unanswerable_share:
            words = self._swap_words(copied, sentence)
        is_answerable = words == copied  # A question stays answerable if it had no word to swap.
        if paraphrase_words := self._paraphrase_words[is_answerable]:
            for word in rng.choices(paraphrase_words, k=rng.randint(0, 2)):
                words.insert(rng.randint(0, len(words)), word)
        order = sorted(range(len(words)), key=lambda at: at + SHUFFLE_REACH * rng.random())
        text = " ".join([*template.before, *(words[at] for at in order), *template.after])
        if not is_answerable:
            return Question(name, text, sentence.context)
        start, end = sentence.spans[first][0], sentence.spans[last][1]
        context = self._train.contexts[sentence.context].text
        return Question(name, text, sentence.context, (context[start:end],), start, end)

    def _class_of(self, word: str) -> str:
        """Returns a word's class: itself if it is common or a mark, or else its shape.

        A number's length tells a year.
        """
        if not self._is_content(word):
            return word.lower()
        return f"<{shape(word)} {min(len(word), 5) if shape(word) == DIGIT else 0}>"

    def _is_content(self, word: str) -> bool:
        return word[0].isalnum() and word.lower() not in self._common

    def _split_sentences(self, context: int, text: str, spans: list[Span]) -> list[_Sentence]:
        words = [text[start:end] for start, end in spans]
        bounds = sorted({*(bisect_left(spans, (offset, 0)) for offset in sentence_offsets(text)), len(spans)})
        parts = map(slice, bounds, bounds[1:])
        return [_Sentence(context, spans[at], words[at], [*map(self._class_of, words[at]), EDGE]) for at in parts]

    def _learn_from(self, question: Question, stems: Collection[str]) -> None:
        """Takes a template from a labelled question, and the words with which the question paraphrases its context."""
        words = find_words(question.text, segmentation=self._train.segmentation)
        shared = [at for at, word in enumerate(words) if self._is_content(word) and stem(word) in stems]
        first, last = (shared[0], shared[-1]) if shared else (len(words) // 2, len(words) - 2)
        first, last = min(first, LONGEST_FRAME), max(last, len(words) - 1 - LONGEST_FRAME)
        self._paraphrase_words[bool(question.answers)] += [word for word in words[first:-1] if stem(word) not in stems]
        if question.start != UNPLACED and (answer := self._answer_to(question)):
            self._templates.append(_Template(answer, words[:first], words[last + 1 :]))

    def _answer_to(self, question: Question) -> _Answer | None:
        """Finds the words of a labelled answer, as far as they lie in its first sentence."""
        for sentence in self._sentences[question.context]:
            first = bisect_right(sentence.spans, question.start, key=lambda span: span[1])
            if first <= (last := bisect_left(sentence.spans, (question.end, 0)) - 1):
                return _Answer(sentence, first, last)
        return None

    def _places_of(self, openings: Collection[tuple[str, str]]) -> dict[tuple[str, str], list[tuple[_Sentence, int]]]:
        """Lists the sentences and positions at which each of these pairs of word classes occurs."""
        places = defaultdict(list)
        for sentence in (each for sentences in self._sentences for each in sentences):
            for at, opening in enumerate(zip([EDGE, *sentence.classes], sentence.classes, strict=False)):
                if opening in openings:
                    places[opening].append((sentence, at))
        return places

    def _similar_span(self, answer: _Answer) -> _Answer:
        """Draws a span of about the answer's length that begins and ends alike, or else returns the answer itself."""
        length = answer.last - answer.first
        for sentence, first in self._rng.choices(self._openings[answer.opening], k=TRIES_TO_PLACE_AN_ANSWER):
            for last in range(first + length // 2, min(first + 2 * length + 1, len(sentence.words))):
                if (found := _Answer(sentence, first, last)).closing == answer.closing:
                    return found
        return answer

    def _words_around(self, answer: _Answer) -> list[str]:
        """Draws the words near an answer that its question copies."""
        rng, words = self._rng, answer.sentence.words
        left = words[max(0, answer.first - rng.randint(1, FARTHEST_WORD)) : answer.first]
        right = words[answer.last + 1 :][: rng.randint(1, FARTHEST_WORD)]
        near = [word for word in rng.choice([left + right, right + left]) if word[0].isalnum()]
        kept = [word for word in near if rng.random() >= self._dropout]
        return (kept if any(map(self._is_content, kept)) else near)[:MOST_COPIED_WORDS]

    def _swap_words(self, copied: list[str], sentence: _Sentence) -> list[str]:
        """Swaps a word or two for others of their class, as people do when they write an unanswerable question."""
        rng, words = self._rng, list(copied)
        places = [at for at, word in enumerate(words) if self._is_content(word)]
        for at in rng.sample(places, min(len(places), rng.choice([1, 1, 2]))):
            nearby, elsewhere = self._sentences[sentence.context], rng.choice(self._sentences)
            sources = rng.sample([nearby, elsewhere], 2)
            others = (_of_class(self._class_of(words[at]), each, sentence.words) for each in sources)
            words[at] = rng.choice(next(filter(None, [*others, self._paraphrase_words[False]]), [words[at]]))
        return words


def _of_class(wanted: str, sentences: Sequence[_Sentence], barred: Collection[str]) -> list[str]:
    pairs = (pair for sentence in sentences for pair in zip(sentence.words, sentence.classes, strict=False))
    return [word for word, its_class in pairs if its_class == wanted and word not in barred]
