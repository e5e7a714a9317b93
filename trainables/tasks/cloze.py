"""Cloze questions, made up from the contexts, on which an encoder learns to select spans before it sees the labels.

The labelled questions are the only grammar. Each shows what an answer looks like, and with which words it is asked for.
"""

import random
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from trainables.datasets.examples import UNPLACED, Question, Split
from trainables.tokenization.segmentation import Span, find_words, sentence_offsets, word_spans
from trainables.tokenization.words import DIGIT, RARITY_BOUNDS, shape, stem

CLOZE_VERSION = 1
FEWEST_CONTEXTS_OF_A_COMMON_WORD = 3
TRIES_TO_PLACE_AN_ANSWER = 20
LONGEST_FRAME, FARTHEST_WORD, MOST_COPIED_WORDS = 4, 14, 16
"""In words."""
SHUFFLE_REACH = 2.5
EDGE = ""
"""The class of what lies before and after a sentence."""


@dataclass(frozen=True)
class _Sentence:
    context: int
    spans: list[Span]
    words: list[str]
    classes: list[str]
    """One for each word, and then `EDGE`, which thus stands at both -1 and past the last word."""


class _Answer(NamedTuple):
    sentence: _Sentence
    first: int
    last: int

    @property
    def opening(self) -> tuple[str, str]:
        return self.sentence.classes[self.first - 1], self.sentence.classes[self.first]

    @property
    def closing(self) -> tuple[str, str]:
        return self.sentence.classes[self.last], self.sentence.classes[self.last + 1]


class _Template(NamedTuple):
    """A labelled answer, with the words of its question before and after those that the context holds."""

    answer: _Answer
    before: list[str]
    after: list[str]


def cloze_questions(train: Split, count: int, dropout: float, seed: int) -> Split:
    """The same contexts with `count` new questions, of which about as many lack an answer as in `train`."""
    writer = _Writer(train, dropout, random.Random(seed))
    return replace(train, questions=[writer.question(f"cloze-{number}") for number in range(count)])


class _Writer:
    def __init__(self, train: Split, dropout: float, chance: random.Random) -> None:
        self._train, self._dropout, self._chance = train, dropout, chance
        texts = [context.text for context in train.contexts]
        spans = [word_spans(text, segmentation=train.segmentation) for text in texts]
        held = [{text[start:end].lower() for start, end in each} for text, each in zip(texts, spans, strict=True)]
        often = max(FEWEST_CONTEXTS_OF_A_COMMON_WORD, RARITY_BOUNDS[0] * len(texts))
        self._common = {word for word, n in Counter(word for each in held for word in each).items() if n >= often}
        self._sentences = [self._split(number, text, spans[number]) for number, text in enumerate(texts)]
        self._templates: list[_Template] = []
        self._strays: dict[bool, list[str]] = {True: [], False: []}
        """The questions' words that their contexts lack, by whether there is an answer. They stand for rewording."""
        stems = [set(map(stem, each)) for each in held]
        for question in train.questions:
            self._learn_from(question, stems[question.context])
        if not self._templates:
            raise ValueError("the objective cloze needs a training question whose answer is made of words")
        self._unanswerable_share = train.counts()["unanswerable"] / len(train.questions)
        self._openings = self._places_of({template.answer.opening for template in self._templates})

    def question(self, name: str) -> Question:
        chance = self._chance
        template = chance.choice(self._templates)
        sentence, first, last = answer = self._like(template.answer)
        words = copied = self._words_around(answer)
        if chance.random() < self._unanswerable_share:
            words = self._falsified(copied, sentence)
        is_answerable = words == copied  # also where there was no word to swap
        if strays := self._strays[is_answerable]:
            for word in chance.choices(strays, k=chance.randint(0, 2)):
                words.insert(chance.randint(0, len(words)), word)
        order = sorted(range(len(words)), key=lambda at: at + SHUFFLE_REACH * chance.random())
        text = " ".join([*template.before, *(words[at] for at in order), *template.after])
        if not is_answerable:
            return Question(name, text, sentence.context)
        start, end = sentence.spans[first][0], sentence.spans[last][1]
        context = self._train.contexts[sentence.context].text
        return Question(name, text, sentence.context, (context[start:end],), start, end)

    def _class_of(self, word: str) -> str:
        """A common word or a mark is a class of its own. Numbers go by their length, which tells a year."""
        if not self._is_content(word):
            return word.lower()
        return f"<{shape(word)} {min(len(word), 5) if shape(word) == DIGIT else 0}>"

    def _is_content(self, word: str) -> bool:
        return word[0].isalnum() and word.lower() not in self._common

    def _split(self, context: int, text: str, spans: list[Span]) -> list[_Sentence]:
        words = [text[start:end] for start, end in spans]
        bounds = sorted({*(bisect_left(spans, (offset, 0)) for offset in sentence_offsets(text)), len(spans)})
        parts = map(slice, bounds, bounds[1:])
        return [_Sentence(context, spans[at], words[at], [*map(self._class_of, words[at]), EDGE]) for at in parts]

    def _learn_from(self, question: Question, stems: Collection[str]) -> None:
        words = find_words(question.text, segmentation=self._train.segmentation)
        shared = [at for at, word in enumerate(words) if self._is_content(word) and stem(word) in stems]
        first, last = (shared[0], shared[-1]) if shared else (len(words) // 2, len(words) - 2)
        first, last = min(first, LONGEST_FRAME), max(last, len(words) - 1 - LONGEST_FRAME)
        self._strays[bool(question.answers)] += [word for word in words[first:-1] if stem(word) not in stems]
        if question.start != UNPLACED and (answer := self._answer_to(question)):
            self._templates.append(_Template(answer, words[:first], words[last + 1 :]))

    def _answer_to(self, question: Question) -> _Answer | None:
        """As much of it as lies in its first sentence."""
        for sentence in self._sentences[question.context]:
            first = bisect_right(sentence.spans, question.start, key=lambda span: span[1])
            if first <= (last := bisect_left(sentence.spans, (question.end, 0)) - 1):
                return _Answer(sentence, first, last)
        return None

    def _places_of(self, openings: Collection[tuple[str, str]]) -> dict[tuple[str, str], list[tuple[_Sentence, int]]]:
        places = defaultdict(list)
        for sentence in (each for sentences in self._sentences for each in sentences):
            for at, opening in enumerate(zip([EDGE, *sentence.classes], sentence.classes, strict=False)):
                if opening in openings:
                    places[opening].append((sentence, at))
        return places

    def _like(self, answer: _Answer) -> _Answer:
        """A span of about its length, that begins and ends as it does. Failing that, the answer itself."""
        length = answer.last - answer.first
        for sentence, first in self._chance.choices(self._openings[answer.opening], k=TRIES_TO_PLACE_AN_ANSWER):
            for last in range(first + length // 2, min(first + 2 * length + 1, len(sentence.words))):
                if (found := _Answer(sentence, first, last)).closing == answer.closing:
                    return found
        return answer

    def _words_around(self, answer: _Answer) -> list[str]:
        chance, words = self._chance, answer.sentence.words
        left = words[max(0, answer.first - chance.randint(1, FARTHEST_WORD)) : answer.first]
        right = words[answer.last + 1 :][: chance.randint(1, FARTHEST_WORD)]
        near = [word for word in chance.choice([left + right, right + left]) if word[0].isalnum()]
        kept = [word for word in near if chance.random() >= self._dropout]
        return (kept if any(map(self._is_content, kept)) else near)[:MOST_COPIED_WORDS]

    def _falsified(self, copied: list[str], sentence: _Sentence) -> list[str]:
        """Swaps a word or two for others of their class, as people do who write a question that has no answer."""
        chance, words = self._chance, list(copied)
        places = [at for at, word in enumerate(words) if self._is_content(word)]
        for at in chance.sample(places, min(len(places), chance.choice([1, 1, 2]))):
            nearby, elsewhere = self._sentences[sentence.context], chance.choice(self._sentences)
            sources = chance.sample([nearby, elsewhere], 2)
            others = (_of_class(self._class_of(words[at]), each, sentence.words) for each in sources)
            words[at] = chance.choice(next(filter(None, [*others, self._strays[False]]), [words[at]]))
        return words


def _of_class(wanted: str, sentences: Sequence[_Sentence], barred: Collection[str]) -> list[str]:
    pairs = (pair for sentence in sentences for pair in zip(sentence.words, sentence.classes, strict=False))
    return [word for word, its_class in pairs if its_class == wanted and word not in barred]
