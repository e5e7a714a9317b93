"""The official SQuAD 2.0 scores, and the papers' metrics on top of them. All in percent."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import fsum
from typing import NamedTuple

import regex

from trainables.tokenization.words import UNSPACED

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_ANY_PUNCTUATION = regex.compile(r"\p{P}")
_CHARACTER_OR_WORD = regex.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_UNSPACED_CHARACTER = regex.compile(rf"[{UNSPACED}]")
_SPACED_WORD = regex.compile(rf"[\p{{L}}--[{UNSPACED}]]+", regex.V1)


class Outcome(NamedTuple):
    """How one question went."""

    answerable: bool
    answered: bool
    em: float
    f1: float


def normalise(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def normalise_unspaced(text: str) -> list[str]:
    """Each Chinese or Japanese character is a word. Numbers and Latin words among them stay whole."""
    plain = unicodedata.normalize("NFKC", text).lower().translate(_PUNCTUATION)
    return _CHARACTER_OR_WORD.findall(_ANY_PUNCTUATION.sub("", plain))


@lru_cache(maxsize=64)  # a context's questions come together
def is_unspaced(text: str) -> bool:
    """Whether it is Chinese or Japanese, and does not merely quote some."""
    characters = 0 if text.isascii() else len(_UNSPACED_CHARACTER.findall(text))
    return characters > 0 and characters > len(_SPACED_WORD.findall(text))


def judge(prediction: str, answers: Sequence[str], context: str = "") -> Outcome:
    """The context's language decides the unit, because SQuAD has Chinese answers too. Without it, the answers' does."""
    by_character = is_unspaced(context) if context else all(map(is_unspaced, answers or [""]))
    words_of = normalise_unspaced if by_character else normalise
    predicted = words_of(prediction)
    golds = [words for words in map(words_of, answers) if words] or [[]]
    f1 = max(_overlap_f1(predicted, gold) for gold in golds)
    return Outcome(bool(answers), bool(prediction.strip()), float(predicted in golds), f1)


def judge_missing(answers: Sequence[str]) -> Outcome:
    """A question with no prediction counts as wrong on every metric."""
    return Outcome(answerable=bool(answers), answered=not answers, em=0.0, f1=0.0)


def summarise(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Metrics about a class of questions are left out when the data has none of that class."""
    metrics = {
        "f1": percent([o.f1 for o in outcomes]),
        "em": percent([o.em for o in outcomes]),
        "avna": percent([o.answered == o.answerable for o in outcomes]),
    }
    if answerable := [o for o in outcomes if o.answerable]:
        metrics["has_answer_f1"] = percent([o.f1 for o in answerable])
        metrics["a"] = percent([o.answered for o in answerable])
        metrics["f1_a"] = percent([o.f1 for o in answerable if o.answered])
        metrics["em_a"] = percent([o.em for o in answerable if o.answered])
    if unanswerable := [o for o in outcomes if not o.answerable]:
        metrics["na"] = percent([not o.answered for o in unanswerable])
    return metrics


def percent(values: Sequence[float]) -> float:
    return 100 * fsum(values) / len(values) if values else 0.0


def _overlap_f1(predicted: list[str], gold: list[str]) -> float:
    if not predicted or not gold:
        return float(predicted == gold)
    shared = (Counter(predicted) & Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold))
