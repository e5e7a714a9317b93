"""Answers from any saved model: a solver, a classifier with the solver that it gates, or an ensemble."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_tokenizer
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.core.repairs import note_repair
from trainables.core.stage import TrialFolder
from trainables.core.storage import cached, fingerprint, folder_fingerprint
from trainables.datasets.dataset import Dataset
from trainables.datasets.examples import Split
from trainables.inference.manifest import ONNX_FILE
from trainables.inference.progress import Advance, scaled
from trainables.inference.saved_spans import DamagedSpans, saved_spans
from trainables.models.config import EnsembleRule
from trainables.models.kinds import ENSEMBLE, ModelRecord
from trainables.scoring.abstaining import classification_report
from trainables.scoring.combining import Member, combine
from trainables.scoring.predictions import SPANS_KEPT, Predictions, Scores
from trainables.tokenization.tokens import AnyTokenizer, EncodedTexts, count_within

SOLVER_FOLDER = "solver"
PREDICTIONS_VERSION = 1
ALL_TEXT = {"focus_length": None, "passages": None}
TOKENS_AT_ONCE = 4_000_000
"""Of contexts, counted once for each question. It bounds memory, and is high so that a dev split gets the very
batches, and so the rounding, that its trial gave it."""


class Reading(NamedTuple):
    spans: int = SPANS_KEPT
    """How many to keep for each question."""
    all_text: bool = False
    """Even for a model that was trained to read only its best sentences."""


AS_TRAINED = Reading()


@dataclass(frozen=True)
class Answers:
    predictions: Predictions
    log_odds: Scores | None = None
    """A classifier's."""

    @classmethod
    def gated(cls, solver: Predictions, log_odds: Scores) -> "Answers":
        """Paper 2's rule: the solver's span for every question, blanked where the classifier sees no answer."""
        return cls(solver.with_confidence(log_odds), log_odds)

    def metrics(self, split: Split, threshold: float | None = None) -> dict[str, float]:
        choices = self.predictions.choices(split)
        metrics = choices.metrics(threshold)
        if self.log_odds is None:
            return metrics
        return metrics | classification_report(self.log_odds, np.array([each.answerable for each in choices.forced]))


def member_folder(ensemble: Path, number: int) -> Path:
    return ensemble / "members" / str(number)


def is_classifier(model: Path) -> bool:
    return ModelRecord.read(model).kind.is_classifier


class Scorer(Protocol):
    """A network's weights, in torch or in ONNX Runtime. Both methods tell `advance` their share of the windows."""

    def spans(self, windows: Windows, max_answer_words: int, kept: int, advance: Advance) -> Predictions: ...

    def log_odds(self, windows: Windows, advance: Advance) -> Scores: ...


class Network:
    """A solver, or a classifier with the solver that it gates."""

    def __init__(self, folder: Path) -> None:
        rule = ModelRecord.read(folder).rule
        if rule is None:
            raise TypeError(f"{folder} was only pretrained, and answers no questions")
        self._windows, self._max_answer_words = WindowConfig.from_stored(rule["windows"]), rule["max_answer_words"]
        self._scorer, self._tokenizer = _load_scorer(folder)
        self._solver = load_model(folder / SOLVER_FOLDER) if is_classifier(folder) else None

    def answer(self, split: Split, advance: Advance, reading: Reading = AS_TRAINED) -> Answers:
        if self._solver:
            advance = scaled(advance, 0.5)
        config = self._windows.model_copy(update=ALL_TEXT) if reading.all_text else self._windows
        spans, log_odds = [], []
        for part in _parts(EncodedSplit.encode(split, self._tokenizer)):
            count = len(part.labels)
            if not part.texts.lengths[count:].any():  # no token to make a window of
                spans.append(Predictions.without_spans(count, reading.spans))
                log_odds.append(np.zeros(count))
                continue
            windows = Windows.sliding(part, config, np.arange(count))
            own = scaled(advance, count / len(split.questions))
            if self._solver:
                log_odds.append(self._scorer.log_odds(windows, own))
            else:
                spans.append(self._scorer.spans(windows, self._max_answer_words, reading.spans, own))
        if self._solver:
            return Answers.gated(self._solver.answer(split, advance, reading).predictions, np.concatenate(log_odds))
        return Answers(Predictions.joined(spans))


def _load_scorer(folder: Path) -> tuple[Scorer, AnyTokenizer]:
    if (folder / ONNX_FILE).exists():
        from trainables.inference.onnx_scorer import OnnxScorer

        return OnnxScorer(folder / ONNX_FILE), load_tokenizer(folder)
    from trainables.inference.torch_scorer import TorchScorer

    scorer = TorchScorer(folder)
    return scorer, scorer.tokenizer


def _parts(data: EncodedSplit) -> Iterator[EncodedSplit]:
    """Runs of questions with their contexts. A context is tokenized once, however many parts need it."""
    lengths = data.texts.lengths
    part_of = np.cumsum(lengths[data.labels["context"]]) // TOKENS_AT_ONCE
    for questions in np.split(np.arange(len(part_of)), 1 + np.flatnonzero(np.diff(part_of))):
        labels = data.labels[questions]
        contexts, own = np.unique(labels["context"], return_inverse=True)
        labels["context"] = len(questions) + own
        texts = np.concatenate([questions, contexts])
        sizes = lengths[texts]
        tokens = data.texts.tokens.take(np.repeat(data.texts.bounds[texts], sizes) + count_within(sizes))
        yield replace(data, texts=EncodedTexts(tokens, np.append(0, np.cumsum(sizes))), labels=labels)


class Ensemble:
    def __init__(self, folder: Path, rule: EnsembleRule, weights: Sequence[float]) -> None:
        folders = {member_folder(folder, number): weight for number, weight in enumerate(weights, start=1)}
        self._members = [(load_model(each), weight, is_classifier(each)) for each, weight in folders.items()]
        self._rule = rule

    def answer(self, split: Split, advance: Advance, reading: Reading = AS_TRAINED) -> Answers:
        each = scaled(advance, 1 / len(self._members))
        members = [
            Member(model.answer(split, each, reading).predictions, weight, judges)
            for model, weight, judges in self._members
        ]
        return Answers(combine(members, self._rule))


def load_model(folder: Path) -> Network | Ensemble:
    record = ModelRecord.read(folder)
    if record.kind != ENSEMBLE:
        return Network(folder)
    return Ensemble(folder, record.shape["ensemble"]["rule"], record.shape["ensemble"]["weights"])


def answer(model: Path, split: Split) -> Answers:
    return load_model(model).answer(split, lambda _: None)


def score_saved_model(model: Path, dataset: Dataset, split: str) -> dict[str, float]:
    return _answers_on(model, dataset, split).metrics(dataset.split(split), threshold_of(model))


def f1_by_question(model: Path, dataset: Dataset, split: str, cache: Path) -> list[float]:
    found = dev_predictions(model, dataset, cache) if split == "dev" else _answers_on(model, dataset, split).predictions
    return [100 * outcome.f1 for outcome in found.choices(dataset.split(split)).at(threshold_of(model))]


@lru_cache(maxsize=1)  # the winner's test scores and the verdict need the same answers
def _answers_on(model: Path, dataset: Dataset, split: str) -> Answers:
    return answer(model, dataset.split(split))


def threshold_of(model: Path) -> float:
    return ModelRecord.read(model).threshold


def dev_predictions(model: Path, dataset: Dataset, cache: Path) -> Predictions:
    """Those that its trial saved. If they are damaged, or are of other data, the model reads this dev split once."""
    fault = ""
    try:
        if predictions := saved_spans(TrialFolder(model.parent), dataset.key):
            return predictions
    except DamagedSpans as error:
        fault = str(error)

    def build(folder: Path) -> None:
        if fault:
            note_repair(f"note: {fault}, so its model answers the dev questions again.")
        split = dev_text(dataset)
        predictions = answer(model, split).predictions
        predictions.save(TrialFolder(folder).dev_spans, split, dataset.key)

    key = fingerprint([PREDICTIONS_VERSION, folder_fingerprint(model), dataset.key])
    return dev_predictions(TrialFolder(cached(cache / f"predictions-{key}", build)).model, dataset, cache)


@lru_cache(maxsize=1)
def dev_text(dataset: Dataset) -> Split:
    return dataset.split("dev")
