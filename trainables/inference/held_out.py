"""Keeps a model's spans for held-out questions in the cache, and scores the model on them."""

import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainables.core.formats import CACHE_FORMAT
from trainables.core.storage import cached, fingerprint, folder_fingerprint, read_record, write_record
from trainables.datasets.dataset import Dataset
from trainables.datasets.examples import Split
from trainables.inference.answering import (
    PREDICTIONS_VERSION,
    answer,
    dev_predictions,
    is_classifier,
    read_ensemble,
    threshold_of,
)
from trainables.models.kinds import ENSEMBLE, ModelRecord
from trainables.scoring.combining import Member, combine
from trainables.scoring.predictions import Predictions, Scores

SPANS, LOG_ODDS, TIMING = "spans.npz", "log-odds.npy", "timing.json"


class SplitScores(NamedTuple):
    """How a saved model does on a split, at the threshold that it has from dev."""

    metrics: dict[str, float]
    f1_by_question: Scores


def score_model(model: Path, dataset: Dataset, name: str, cache: Path) -> SplitScores:
    """Scores a saved model on the split of this name. The model runs only if its spans there are not stored yet."""
    split, threshold = dataset.split(name), threshold_of(model)
    found = dev_predictions(model, dataset, cache) if name == "dev" else stored_answers(model, split, cache)
    f1_by_question = np.array([100 * outcome.f1 for outcome in found.choices(split).at(threshold)])
    return SplitScores(found.metrics(split, threshold), f1_by_question)


def stored_answers(model: Path, split: Split, cache: Path) -> Predictions:
    """Returns a model's spans for any questions, through the cache, so that no model reads the same questions twice.

    An ensemble's spans are combined from those of its members, which may be stored already.
    """
    kind = ModelRecord.read(model).kind
    if kind == ENSEMBLE:
        rule, weights = read_ensemble(model)
        members = [
            Member(stored_answers(member, split, cache), weight, is_classifier(member))
            for member, weight in weights.items()
        ]
        return combine(members, rule)
    folder = _cached_spans(model, split, cache)
    found = Predictions.load(folder / SPANS, folder.name)
    assert found is not None
    return replace(found, classifier_log_odds=np.load(folder / LOG_ODDS)) if kind.is_classifier else found


def seconds_to_answer(model: Path, split: Split, cache: Path) -> float:
    """Returns how long the model took to load and to answer these questions, the one time that it did."""
    return read_record(_cached_spans(model, split, cache) / TIMING, CACHE_FORMAT)["seconds"]


def _cached_spans(model: Path, split: Split, cache: Path) -> Path:
    """Returns the cached folder of a network's spans for these questions, and runs the network if there is none."""
    asked = [[context.text for context in split.contexts], [(each.text, each.context) for each in split.questions]]
    name = f"answers-{fingerprint([PREDICTIONS_VERSION, folder_fingerprint(model), asked])}"

    def build(folder: Path) -> None:
        start = time.perf_counter()
        found = answer(model, split)
        write_record(folder / TIMING, CACHE_FORMAT, {"seconds": time.perf_counter() - start})
        found.save(folder / SPANS, split, name)
        if found.classifier_log_odds is not None:
            np.save(folder / LOG_ODDS, found.classifier_log_odds, allow_pickle=False)

    return cached(cache / name, build)
