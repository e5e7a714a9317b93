"""Makes unanswerable questions for training data that has almost none.

A model that sees only answerable questions learns to answer every question on every text. Each negative pairs a real
question with a passage that it was not written for, so that the model keeps its ability to abstain.
"""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from trainables.datasets.examples import Context, Question, Split
from trainables.datasets.splitting import plain
from trainables.tokenization.words import find_words, stem

EVERYDAY = Path(__file__).with_name("everyday.txt")
"""A file of model-written passages of many kinds, one on each line."""
FEW_UNANSWERABLE = 0.05
"""The share of unanswerable questions below which labels can neither teach abstaining nor fit its threshold."""
SHARE, FEWEST = 0.1, 48
"""The negatives number `SHARE` of the training questions. Small data gets half of its questions, up to `FEWEST`."""
LONGEST_PASSAGE = 1000
"""The most characters in a negative's passage. A longer context gives an excerpt, which fits one window."""
RARE_BELOW = 0.05
"""A word is rare if under this share of the contexts have it."""
SPECIFIC_FROM = 0.5
"""The share of specific questions from which the user's other articles are safe to use as negatives."""
MOST_TRIES = 20

Pair = tuple[str, str]
"""A question and the passage that it is put to."""


def synthetic_negatives(train: Split, held_out: Iterable[Split]) -> Split | None:
    """Returns unanswerable questions to train on beside `train`, or None if `train` has enough of its own."""
    total = len(train.questions)
    if sum(not question.answers for question in train.questions) >= FEW_UNANSWERABLE * total:
        return None
    rng, count = random.Random(0), max(round(SHARE * total), min(FEWEST, total // 2))
    theirs = {plain(context.text) for split in (train, *held_out) for context in split.contexts}
    everyday = [line for line in EVERYDAY.read_text(encoding="utf-8").splitlines() if plain(line) not in theirs]
    kinds = _on_passages(train, everyday, rng), _across_articles(train, rng)
    in_turn = (pair for pairs in itertools.zip_longest(*kinds) for pair in pairs if pair)
    pairs = list(itertools.islice(in_turn, count))
    contexts = [Context("", passage) for _, passage in pairs]
    questions = [Question(f"negative-{at}", text, at) for at, (text, _) in enumerate(pairs)]
    return replace(train, contexts=contexts, questions=questions, repaired=frozenset(), notes={}) if pairs else None


def _on_passages(train: Split, passages: list[str], rng: random.Random) -> Iterator[Pair]:
    """Pairs the user's questions with the given passages, and uses all passages equally often."""
    questions = rng.sample(train.questions, len(train.questions))
    in_turn = itertools.cycle(rng.sample(passages, len(passages)))
    return ((question.text, passage) for question, passage in zip(questions, in_turn, strict=False))


def _across_articles(train: Split, rng: random.Random) -> Iterator[Pair]:
    """Pairs specific questions with a passage of another article that lacks all of their rare words.

    A question is specific if it is asked of one article, and shares a rare word with its own context. Where most are
    not, as in a checklist that is put to every contract, any article may hold an answer, so no pairs are made.
    """
    stems = [_stems(context.text) for context in train.contexts]
    contexts_with = Counter(each for in_context in stems for each in in_context)
    rare_below = max(2, RARE_BELOW * len(stems))
    asked_of = defaultdict(set)
    for question in train.questions:
        asked_of[plain(question.text)].add(train.contexts[question.context].article)
    specific = []
    for question in train.questions:
        rare = {each for each in _stems(question.text) if contexts_with[each] < rare_below}
        if len(asked_of[plain(question.text)]) == 1 and rare & stems[question.context]:
            specific.append((question, rare))
    if len(specific) < SPECIFIC_FROM * len(train.questions):
        return
    for question, rare in rng.sample(specific, len(specific)):
        article, tried = train.contexts[question.context].article, rng.choices(range(len(stems)), k=MOST_TRIES)
        others = (at for at in tried if train.contexts[at].article != article and not rare & stems[at])
        for at in itertools.islice(others, 1):
            yield question.text, _excerpt(train.contexts[at].text, rng)


def _stems(text: str) -> set[str]:
    return {stem(word) for word in set(find_words(text)) if word.isalnum()}


def _excerpt(text: str, rng: random.Random) -> str:
    start = rng.randint(0, max(0, len(text) - LONGEST_PASSAGE))
    return text[start : start + LONGEST_PASSAGE]
