"""Answers from any saved model: a solver, a classifier with the solver that it gates, or an ensemble."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.core.stage import TrialFolder
from trainables.core.storage import cached, fingerprint, folder_fingerprint
from trainables.datasets.dataset import Dataset
from trainables.datasets.examples import Split
from trainables.models.config import EnsembleRule
from trainables.models.kinds import ENSEMBLE, ModelRecord
from trainables.models.saved import SavedModel
from trainables.scoring.classifying import classification_report, classify
from trainables.scoring.combining import Member, combine
from trainables.scoring.decoding import predict
from trainables.scoring.predictions import Predictions, Scores
from trainables.training.device import Device

SOLVER_FOLDER = "solver"
PREDICTIONS_VERSION = 1

Advance = Callable[[float], None]
"""Is told each batch's share of the whole work."""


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


class Network:
    """A solver, or a classifier with the solver that it gates."""

    def __init__(self, folder: Path) -> None:
        saved, self._device = SavedModel.load(folder), Device.choose()
        if saved.rule is None:
            raise TypeError(f"{folder} was only pretrained, and answers no questions")
        self._model = saved.model.to(self._device.target).eval()
        self._tokenizer, self._rule = saved.tokenizer, saved.rule
        self._solver = load_model(folder / SOLVER_FOLDER) if is_classifier(folder) else None

    def answer(self, split: Split, advance: Advance) -> Answers:
        data = EncodedSplit.encode(split, self._tokenizer)
        if not data.texts.lengths[data.labels["context"]].any():  # no token to make a window of
            return Answers(Predictions.without_spans(len(split.questions)))
        windows = Windows.sliding(data, self._rule.windows, np.arange(len(split.questions)))
        own = _scaled(advance, 0.5) if self._solver else advance

        def model(batch: Mapping[str, Tensor]) -> Any:
            output = self._model(batch)
            own(len(batch["id"]) / len(windows.question))
            return output

        if self._solver:
            spans = self._solver.answer(split, own).predictions
            return Answers.gated(spans, self._device.within_memory(partial(classify, model, windows)))
        return Answers(self._device.within_memory(partial(predict, model, windows, self._rule.max_answer_words)))


class Ensemble:
    def __init__(self, folder: Path, rule: EnsembleRule, weights: Sequence[float]) -> None:
        folders = {member_folder(folder, number): weight for number, weight in enumerate(weights, start=1)}
        self._members = [(load_model(each), weight, is_classifier(each)) for each, weight in folders.items()]
        self._rule = rule

    def answer(self, split: Split, advance: Advance) -> Answers:
        each = _scaled(advance, 1 / len(self._members))
        members = [Member(m.answer(split, each).predictions, weight, judges) for m, weight, judges in self._members]
        return Answers(combine(members, self._rule))


def load_model(folder: Path) -> Network | Ensemble:
    record = ModelRecord.read(folder)
    if record.kind != ENSEMBLE:
        return Network(folder)
    return Ensemble(folder, record.shape["ensemble"]["rule"], record.shape["ensemble"]["weights"])


def _scaled(advance: Advance, share: float) -> Advance:
    return lambda done: advance(done * share)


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
    """Those that its trial saved. A model from a run on other data reads this dev split once."""
    saved = TrialFolder(model.parent).dev_spans
    if saved.exists() and (predictions := Predictions.load(saved, dataset.key)):
        return predictions

    def build(folder: Path) -> None:
        split = dev_text(dataset)
        with Device.choose().seeded(0):  # building the model must not move the trial's own random stream
            predictions = answer(model, split).predictions
        predictions.save(TrialFolder(folder).dev_spans, split, dataset.key)

    key = fingerprint([PREDICTIONS_VERSION, folder_fingerprint(model), dataset.key])
    return dev_predictions(TrialFolder(cached(cache / f"predictions-{key}", build)).model, dataset, cache)


@lru_cache(maxsize=1)
def dev_text(dataset: Dataset) -> Split:
    return dataset.split("dev")
