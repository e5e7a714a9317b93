"""Answers from any saved model: a solver, a classifier with the solver that it gates, or an ensemble."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from trainables.data.dataset import Dataset
from trainables.data.encoded import EncodedSplit
from trainables.data.examples import Split
from trainables.data.windows import Windows
from trainables.models.saved import SavedModel
from trainables.scoring.classifying import classification_report, classify
from trainables.scoring.combining import Member, combine
from trainables.scoring.decoding import predict
from trainables.scoring.predictions import Predictions, Scores
from trainables.stages.base import TrialFolder
from trainables.storage import MODEL_RECORD, cached, fingerprint, folder_fingerprint, read_record
from trainables.training.device import Device

SOLVER_FOLDER = "solver"
PREDICTIONS_VERSION = 1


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
    return "classifier" in read_record(model / MODEL_RECORD)


def answer(model: Path, split: Split) -> Answers:
    record = read_record(model / MODEL_RECORD)
    if ensemble := record.get("ensemble"):
        folders = {member_folder(model, n): weight for n, weight in enumerate(ensemble["weights"], start=1)}
        members = [Member(answer(f, split).predictions, weight, is_classifier(f)) for f, weight in folders.items()]
        return Answers(combine(members, ensemble["rule"]))
    saved, device = SavedModel.load(model), Device.choose()
    if saved.rule is None:
        raise TypeError(f"{model} was only pretrained, and answers no questions")
    network, data = saved.model.to(device.target).eval(), EncodedSplit.encode(split, saved.tokenizer)
    windows = Windows.sliding(data, saved.rule.windows, np.arange(len(split.questions)))
    if "classifier" in record:
        return Answers.gated(answer(model / SOLVER_FOLDER, split).predictions, classify(network, windows, device))
    return Answers(predict(network, windows, saved.rule.max_answer_words, device))


def score_saved_model(model: Path, dataset: Dataset, split: str) -> dict[str, float]:
    return _answers_on(model, dataset, split).metrics(dataset.split(split), _threshold(model))


def f1_by_question(model: Path, dataset: Dataset, split: str, cache: Path) -> list[float]:
    found = dev_predictions(model, dataset, cache) if split == "dev" else _answers_on(model, dataset, split).predictions
    return [100 * outcome.f1 for outcome in found.choices(dataset.split(split)).at(_threshold(model))]


@lru_cache(maxsize=1)  # the winner's test scores and the verdict need the same answers
def _answers_on(model: Path, dataset: Dataset, split: str) -> Answers:
    return answer(model, dataset.split(split))


def _threshold(model: Path) -> float:
    return read_record(model / MODEL_RECORD)["rule"]["threshold"]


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
