"""The official SQuAD 2.0 scores, and the papers' metrics on top of them. All are in percent."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import fsum
from typing import NamedTuple

import regex

from trainables.datasets.examples import Split
from trainables.datasets.readers.alignment import in_form_of
from trainables.tokenization.config import Segmentation
from trainables.tokenization.segmentation import BY_CHARACTER, BY_DICTIONARY, BY_SYLLABLE, find_words

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_ANY_PUNCTUATION = regex.compile(r"\p{P}")
_CHARACTER_OR_WORD = regex.compile(rf"[{BY_CHARACTER}]|[^\s{BY_CHARACTER}]+")
_UNSPACED_CHARACTER = regex.compile(rf"[{BY_CHARACTER}]")
_SPACED_WORD = regex.compile(rf"[\p{{L}}--[{BY_CHARACTER}]]+", regex.V1)
_KOREAN_SYLLABLE = regex.compile(rf"[{BY_SYLLABLE}]")
_DICTIONARY_LETTERS = regex.compile(rf"[{BY_DICTIONARY}]{{1,3}}")  # about a word
_OTHER_WORD = regex.compile(rf"[\p{{L}}--[{BY_CHARACTER}{BY_SYLLABLE}{BY_DICTIONARY}]]+|[{BY_CHARACTER}]", regex.V1)
_KOREAN_BRACKETS = re.compile("['\"<>()\u300a\u300b\u3008\u3009\u2018\u2019]")


class Outcome(NamedTuple):
    """How one question went: whether it has an answer and was given one, and its exact match and F1 from 0 to 1."""

    answerable: bool
    answered: bool
    em: float
    f1: float


def normalise(text: str) -> list[str]:
    """Splits an answer into words as the official script does, without case, punctuation or articles."""
    return _ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def normalise_unspaced(text: str) -> list[str]:
    """Splits Chinese or Japanese into characters. Numbers and Latin words among them stay whole."""
    plain = unicodedata.normalize("NFKC", text).lower().translate(_PUNCTUATION)
    return _CHARACTER_OR_WORD.findall(_ANY_PUNCTUATION.sub("", plain))


def normalise_korean(text: str) -> list[str]:
    """Splits Korean as KorQuAD does: brackets and quotes part words, and other punctuation is dropped."""
    return _KOREAN_BRACKETS.sub(" ", unicodedata.normalize("NFC", text)).lower().translate(_PUNCTUATION).split()


def normalise_by_dictionary(text: str) -> list[str]:
    """Splits Thai, Lao, Khmer or Burmese into the words that ICU finds."""
    return find_words(_ANY_PUNCTUATION.sub("", text.lower().translate(_PUNCTUATION).replace("\u200b", " ")))


@lru_cache(maxsize=64)  # a context's questions come together
def is_unspaced(text: str) -> bool:
    """Tells whether the text is Chinese or Japanese, and does not merely quote some."""
    characters = 0 if text.isascii() else len(_UNSPACED_CHARACTER.findall(text))
    return characters > 0 and characters > len(_SPACED_WORD.findall(text))


@lru_cache(maxsize=64)
def _normaliser(text: str, segmentation: Segmentation) -> Callable[[str], list[str]]:
    """Chooses the normaliser of the language that most of the text is in."""
    if segmentation != "basic" and not text.isascii():
        korean, by_dictionary = len(_KOREAN_SYLLABLE.findall(text)), len(_DICTIONARY_LETTERS.findall(text))
        if (korean or by_dictionary) and max(korean, by_dictionary) > len(_OTHER_WORD.findall(text)):
            return normalise_korean if korean > by_dictionary else normalise_by_dictionary
    return normalise_unspaced if is_unspaced(text) else normalise


def judge(
    prediction: str, answers: Sequence[str], context: str = "", segmentation: Segmentation = "unicode"
) -> Outcome:
    """Scores one predicted answer against a question's gold answers.

    The context's language decides what a word is, because SQuAD has Chinese answers too. Without a context, the
    language of the answers does.
    """
    agreed = {_normaliser(text, segmentation) for text in ([context] if context else answers)}
    words_of = agreed.pop() if len(agreed) == 1 else normalise
    predicted = words_of(prediction)
    golds = [words for words in map(words_of, answers) if words] or [[]]
    if words_of is normalise_korean:
        f1 = max(_overlap_f1(list("".join(predicted)), list("".join(gold))) for gold in golds)
    else:
        f1 = max(_overlap_f1(predicted, gold) for gold in golds)
    return Outcome(bool(answers), bool(prediction.strip()), float(predicted in golds), f1)


def judge_predictions(split: Split, predictions: Mapping[str, str]) -> list[Outcome]:
    """Scores answers that are given by question id. A question with none counts as wrong on every metric."""
    outcomes = []
    for question in split.questions:
        context, answer = split.contexts[question.context].text, predictions.get(question.id)
        if answer is None:
            outcomes.append(Outcome(answerable=bool(question.answers), answered=not question.answers, em=0.0, f1=0.0))
        else:
            answer = "" if answer.strip() == split.marker else in_form_of(context, answer)
            outcomes.append(judge(answer, question.answers, context, split.segmentation))
    return outcomes


def summarise(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Averages the outcomes into metrics. Those about a class of questions that the data lacks are left out."""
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
    """Returns the mean in percent, or 0 if there are no values."""
    return 100 * fsum(values) / len(values) if values else 0.0


def _overlap_f1(predicted: list[str], gold: list[str]) -> float:
    if not predicted or not gold:
        return float(predicted == gold)
    shared = (Counter(predicted) & Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold))
