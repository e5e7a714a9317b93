"""Unanswerable questions that need no label, for training data that has next to none.

A model that sees only answerable questions learns to answer every question on every text. These pairs put a question
to a passage that it was not written for, so that the model keeps its ability to abstain.
"""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from trainables.datasets.examples import Context, Question, Split
from trainables.datasets.readers.reading import read_split
from trainables.datasets.splitting import plain
from trainables.tokenization.segmentation import find_words
from trainables.tokenization.words import stem

EVERYDAY = Path(__file__).with_name("everyday.csv")
"""Model-written passages of many kinds, each with a question that it answers."""
FEW_UNANSWERABLE = 0.05
"""Below this share of the questions, the labels can neither teach abstaining nor fit when to do it."""
SHARE, FEWEST = 0.12, 48
"""How many negatives are made: this share of the training questions, and for small data up to this many."""
LONGEST_PASSAGE = 1000
"""In characters. A longer context gives only an excerpt, so that a negative takes one window."""
RARE_BELOW = 0.05
"""A word is rare if under this share of the contexts have it."""
MOST_TRIES = 20

Pair = tuple[str, str]
"""A question and a passage."""


def made_up_questions(train: Split, held_out: Iterable[Split]) -> Split | None:
    """The questions to train on beside `train`. None if it has enough unanswerable ones of its own.

    Most pair the user's text with the bundled sample's. A few of the sample's own pairs come with them, or a model
    would learn to abstain on any text that is unlike the user's.
    """
    total = len(train.questions)
    if sum(not question.answers for question in train.questions) >= FEW_UNANSWERABLE * total:
        return None
    chance, count = random.Random(0), max(round(SHARE * total), min(FEWEST, total // 2))
    theirs = {plain(context.text) for split in (train, *held_out) for context in split.contexts}
    sample = read_split(EVERYDAY)
    sample = sample.select(q for q in sample.questions if q.answers and plain(_passage(sample, q)) not in theirs)
    kinds = [_across_articles(train, chance)]
    if sample.questions:
        kinds += [_crossed(train, sample, chance), _crossed(sample, train, chance), _crossed(train, sample, chance)]
    in_turn = (pair for pairs in itertools.zip_longest(*kinds) for pair in pairs if pair)
    made = sample.cut(count // 4)
    contexts, questions = list(made.contexts), list(made.questions)
    for text, passage in itertools.islice(in_turn, count):
        questions.append(Question(f"negative-{len(questions)}", text, len(contexts)))
        contexts.append(Context("", passage))
    return replace(train, contexts=contexts, questions=questions, repaired=frozenset(), notes={}) if questions else None


def _crossed(asking: Split, reading: Split, chance: random.Random) -> Iterator[Pair]:
    """Questions of one data set on passages of the other."""
    for question in chance.sample(asking.questions, len(asking.questions)):
        yield question.text, _excerpt(chance.choice(reading.contexts).text, chance)


def _across_articles(train: Split, chance: random.Random) -> Iterator[Pair]:
    """Questions on another article's passage that lacks all of their rare words.

    Any article may answer a general question, so only those are taken that are asked of one article and that share a
    rare word with their own context.
    """
    stems = [_stems(context.text) for context in train.contexts]
    contexts_with = Counter(each for in_context in stems for each in in_context)
    rare_below = max(2, RARE_BELOW * len(stems))
    asked_of = defaultdict(set)
    for question in train.questions:
        asked_of[plain(question.text)].add(train.contexts[question.context].article)
    for question in chance.sample(train.questions, len(train.questions)):
        articles = asked_of[plain(question.text)]
        rare = {each for each in _stems(question.text) if contexts_with[each] < rare_below}
        if len(articles) == 1 and rare & stems[question.context]:
            tried = chance.choices(range(len(stems)), k=MOST_TRIES)
            others = (at for at in tried if train.contexts[at].article not in articles and not rare & stems[at])
            for at in itertools.islice(others, 1):
                yield question.text, _excerpt(train.contexts[at].text, chance)


def _passage(split: Split, question: Question) -> str:
    return split.contexts[question.context].text


def _stems(text: str) -> set[str]:
    return {stem(word) for word in set(find_words(text)) if word.isalnum()}


def _excerpt(text: str, chance: random.Random) -> str:
    start = chance.randint(0, max(0, len(text) - LONGEST_PASSAGE))
    return text[start : start + LONGEST_PASSAGE]
