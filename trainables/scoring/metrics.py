"""The official SQuAD 2.0 scores, the papers' metrics in percent, and the threshold above which a model answers."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import fsum
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from trainables.datasets.examples import Split
from trainables.datasets.negatives import FEW_UNANSWERABLE
from trainables.datasets.readers.alignment import in_unicode_form_of
from trainables.tokenization.config import Segmentation
from trainables.tokenization.words import BY_CHARACTER, BY_DICTIONARY, BY_SYLLABLE, find_words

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

NEVER = 1e30
"""A threshold that no confidence reaches. It is finite, because JSON has no infinity."""
MOST_TURNED_AWAY, UNUSUAL_DEVIATIONS = 0.02, 2.05
"""The share of answerable questions that a threshold fitted without unanswerable ones may cost, and its z-score."""
STRICTEST_WITHOUT_LABELS = 2.0
"""The highest threshold, in log-odds, that is fitted without unanswerable questions.

A model that was trained on few of them leans to answering, so its own even odds are too low.
"""
FOLDS = 5
ROUNDING = 0.1
"""A margin in log-odds, so that the rounding of another device cannot move a question across the threshold."""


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
            answer = "" if answer.strip() == split.marker else in_unicode_form_of(context, answer)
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


@dataclass(frozen=True)
class Choices:
    """How each question goes if the model answers it and if the model abstains.

    A question is answered where its confidence is above the threshold.
    """

    forced: list[Outcome]
    abstained: list[Outcome]
    confidence: NDArray[np.float64]

    @classmethod
    def judge(
        cls,
        spans: Sequence[str],
        confidence: NDArray[np.float64],
        answers: Sequence[Sequence[str]],
        contexts: Sequence[str] = (),
        segmentation: Segmentation = "unicode",
    ) -> "Choices":
        """Judges each span, and giving no answer, against its question's gold answers."""
        questions = zip(spans, answers, contexts or [""] * len(spans), strict=True)
        both = [[judge(each, gold, context, segmentation) for each in (span, "")] for span, gold, context in questions]
        return cls([yes for yes, _ in both], [no for _, no in both], confidence)

    @property
    def answerable(self) -> NDArray[np.bool_]:
        """Whether each question has a gold answer."""
        return np.array([outcome.answerable for outcome in self.forced], dtype=bool)

    def select(self, rows: NDArray[np.intp]) -> "Choices":
        """Returns the choices of these rows."""
        return Choices([self.forced[row] for row in rows], [self.abstained[row] for row in rows], self.confidence[rows])

    def f1_curve(self) -> NDArray[np.float64]:
        """Returns the F1 when the 0, 1, ... N most confident questions are answered."""
        gains = np.array([yes.f1 - no.f1 for yes, no in zip(self.forced, self.abstained, strict=True)])
        gained = np.concatenate([[0.0], gains[np.argsort(-self.confidence, kind="stable")].cumsum()])
        return percent([o.f1 for o in self.abstained]) + 100 * gained / len(gains)

    def fit_threshold(self) -> float:
        """Returns the threshold with the best F1, unless too few of these questions lack an answer to find it.

        Answering always would then score best here, and fail on the first text that holds no answer. So the threshold
        is then the highest that answers nearly all questions like these.
        """
        best = self._best_threshold()
        return best if self.has_enough_unanswerable else max(best, self._threshold_without_labels())

    @property
    def has_enough_unanswerable(self) -> bool:
        """Whether enough questions lack an answer to fit a threshold by F1."""
        return int((~self.answerable).sum()) >= FEW_UNANSWERABLE * len(self.forced)

    def _threshold_without_labels(self) -> float:
        answerable = self.confidence[self.answerable & (self.confidence > -NEVER)]
        if not len(answerable):
            return 0.0
        # A new question falls below the k-th lowest of n with a chance of k in n + 1.
        if rank := int(MOST_TURNED_AWAY * (len(answerable) + 1)):
            lowest = np.sort(answerable)[rank - 1]
        else:
            lowest = min(answerable.min(), answerable.mean() - UNUSUAL_DEVIATIONS * answerable.std())
        return float(min(STRICTEST_WITHOUT_LABELS, lowest - ROUNDING))

    def _best_threshold(self) -> float:
        if self.answerable.all():
            return -NEVER
        descending = np.sort(self.confidence)[::-1]
        thresholds = np.concatenate([[NEVER], (descending[:-1] + descending[1:]) / 2, [-NEVER]])
        # No threshold separates two questions of equal confidence.
        separable = np.concatenate([[True], descending[:-1] > descending[1:], [True]])
        return float(thresholds[np.where(separable, self.f1_curve(), -np.inf).argmax()])

    def at(self, threshold: float) -> list[Outcome]:
        """Returns how each question goes at this threshold."""
        options = zip(self.forced, self.abstained, self.confidence, strict=True)
        return [yes if confidence > threshold else no for yes, no, confidence in options]

    def metrics(self, threshold: float | None = None) -> dict[str, float]:
        """Returns all metrics at `threshold`, or else at the one that is best on these questions."""
        threshold = self.fit_threshold() if threshold is None else threshold
        return {
            **summarise(self.at(threshold)),
            "forced_f1": percent([o.f1 for o in self.forced if o.answerable]),
            "f1_area": float(self.f1_curve().mean()),
            "f1_unfitted": percent([o.f1 for o in self.at(0.0)]),
            "abstain_f1": percent([o.f1 for o in self.abstained]),
            "questions": float(len(self.forced)),
            "threshold": threshold,
        }


def cross_validated(candidates: Sequence[Choices], articles: Sequence[int]) -> list[Outcome]:
    """Returns how each question goes under the candidate and threshold that are best on the other folds of articles."""
    folds, outcomes = np.unique(articles, return_inverse=True)[1] % FOLDS, candidates[0].at(0.0)
    for fold in np.unique(folds) if folds.any() else ():  # one article leaves nothing to choose on
        others = np.flatnonzero(folds != fold)
        fitted = [each.at(each.select(others).fit_threshold()) for each in candidates]
        best = max(fitted, key=lambda each: sum(each[row].f1 for row in others))
        outcomes = [new if own == fold else old for new, old, own in zip(best, outcomes, folds, strict=True)]
    return outcomes


def classification_report(log_odds: NDArray[np.float64], answerable: NDArray[np.bool_]) -> dict[str, float]:
    """Returns the accuracy, precision and recall of a classifier's own decision at even odds, as in paper 2."""
    says_answerable = log_odds > 0
    right = says_answerable == answerable
    report = {"accuracy": percent(right.tolist())}
    for name, side in (("answerable", True), ("unanswerable", False)):
        report[f"{name}_precision"] = percent(right[says_answerable == side].tolist())
        report[f"{name}_recall"] = percent(right[answerable == side].tolist())
    return report
