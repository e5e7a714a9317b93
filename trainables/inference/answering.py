"""Gets the spans of any saved model: a solver, a classifier with the solver that it gates, or an ensemble."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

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
from trainables.inference.onnx_backend import OnnxBackend
from trainables.inference.progress import Advance, no_progress, scaled, showing_progress
from trainables.inference.saved_spans import DamagedSpans, saved_spans
from trainables.models.config import EnsembleRule
from trainables.models.kinds import ENSEMBLE, ModelRecord
from trainables.scoring.combining import Member, combine
from trainables.scoring.predictions import SPANS_KEPT, Predictions, Scores
from trainables.tokenization.tokens import AnyTokenizer, EncodedTexts, count_within

if TYPE_CHECKING:
    from trainables.inference.torch_scorer import TorchBackend

SOLVER_FOLDER = "solver"
PREDICTIONS_VERSION = 1
ALL_TEXT = {"focus_length": None, "passages": None}
"""The window settings with which a model reads every word of a context."""
TOKENS_AT_ONCE = 4_000_000
"""The most context tokens that are read together, counted once for each question.

It bounds memory, and is high so that a dev split gets the very batches, and so the rounding, that its trial gave it.
"""


class Network:
    """A loaded solver, or a loaded classifier with the solver that it gates."""

    def __init__(self, folder: Path) -> None:
        rule = ModelRecord.read(folder).rule
        if rule is None:
            raise TypeError(f"{folder} was only pretrained, and answers no questions")
        self._windows, self._max_answer_words = WindowConfig.from_stored(rule["windows"]), rule["max_answer_words"]
        self._backend, self._tokenizer = _load_backend(folder)
        self._solver = load_model(folder / SOLVER_FOLDER) if is_classifier(folder) else None

    def predict(
        self, split: Split, advance: Advance = no_progress, kept: int = SPANS_KEPT, all_text: bool = False
    ) -> Predictions:
        """Returns each question's `kept` best spans.

        With `all_text`, even a model that was trained to read only its best sentences or windows reads every word.
        """
        if self._solver:
            advance = scaled(advance, 0.5)
        config = self._windows.model_copy(update=ALL_TEXT) if all_text else self._windows
        spans, log_odds = [], []
        for part in _parts(EncodedSplit.encode(split, self._tokenizer)):
            count = len(part.labels)
            if not part.texts.lengths[count:].any():  # no token to make a window of
                spans.append(Predictions.without_spans(count, kept))
                log_odds.append(np.zeros(count))
                continue
            windows = Windows.sliding(part, config, np.arange(count))
            own = scaled(advance, count / len(split.questions))
            if self._solver:
                log_odds.append(self._backend.log_odds(windows, own))
            else:
                spans.append(self._backend.spans(windows, self._max_answer_words, kept, own))
        if self._solver:
            return self._solver.predict(split, advance, kept, all_text).gated_by(np.concatenate(log_odds))
        return Predictions.joined(spans)


def _load_backend(folder: Path) -> tuple["OnnxBackend | TorchBackend", AnyTokenizer]:
    if (folder / ONNX_FILE).exists():
        return OnnxBackend(folder / ONNX_FILE), load_tokenizer(folder)
    from trainables.inference.torch_scorer import TorchBackend  # a model in ONNX must run without torch

    return TorchBackend.load(folder)


def _parts(data: EncodedSplit) -> Iterator[EncodedSplit]:
    """Cuts a split into runs of questions with their contexts. A context is tokenized once, for all parts."""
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


class LoadedEnsemble:
    """A loaded ensemble, which runs each of its members and combines their spans."""

    def __init__(self, folder: Path) -> None:
        self._rule, weights = read_ensemble(folder)
        self._members = [(load_model(each), weight, is_classifier(each)) for each, weight in weights.items()]

    def predict(
        self, split: Split, advance: Advance = no_progress, kept: int = SPANS_KEPT, all_text: bool = False
    ) -> Predictions:
        """Returns each question's `kept` best spans, as `Network.predict` does."""
        each = scaled(advance, 1 / len(self._members))
        members = [
            Member(model.predict(split, each, kept, all_text), weight, judges)
            for model, weight, judges in self._members
        ]
        return combine(members, self._rule)


def load_model(folder: Path) -> Network | LoadedEnsemble:
    """Loads a saved model of any kind that answers questions. It needs none of its files afterwards."""
    return LoadedEnsemble(folder) if ModelRecord.read(folder).kind == ENSEMBLE else Network(folder)


def predict_split(model: Path, split: Split, progress: bool = False) -> Predictions:
    """Loads a saved model, and returns its spans for the questions of a split."""
    with showing_progress(len(split.questions), progress) as advance:
        return load_model(model).predict(split, advance)


def read_ensemble(folder: Path) -> tuple[EnsembleRule, Mapping[Path, float]]:
    """Returns a saved ensemble's rule, and the weight of each member by its folder."""
    shape = ModelRecord.read(folder).shape["ensemble"]
    weights = {member_folder(folder, number): weight for number, weight in enumerate(shape["weights"], start=1)}
    return shape["rule"], weights


def member_folder(ensemble: Path, number: int) -> Path:
    """Returns where a saved ensemble keeps this member, counted from 1."""
    return ensemble / "members" / str(number)


def is_classifier(model: Path) -> bool:
    """Tells whether a saved model is a classifier, which decides whether to give its solver's span."""
    return ModelRecord.read(model).kind.is_classifier


def threshold_of(model: Path) -> float:
    """Returns the log-odds above which a saved model answers."""
    return ModelRecord.read(model).threshold


def dev_predictions(model: Path, dataset: Dataset, cache: Path) -> Predictions:
    """Returns the spans on dev that the model's trial saved.

    If those are damaged, or are of other data, the model reads this dev split once, and the cache keeps the result.
    """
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
        predict_split(model, split).save(TrialFolder(folder).dev_spans, split, dataset.key)

    key = fingerprint([PREDICTIONS_VERSION, folder_fingerprint(model), dataset.key])
    return dev_predictions(TrialFolder(cached(cache / f"predictions-{key}", build)).model, dataset, cache)


@lru_cache(maxsize=1)
def dev_text(dataset: Dataset) -> Split:
    """Returns the dev split, which is read only once for all the trials of an ensemble's search."""
    return dataset.split("dev")


# The rest of this file forwards the former names, until their callers have moved to those above.
answer = predict_split


@dataclass(frozen=True)
class Answers:
    """A wrapper around spans that adds nothing to them."""

    predictions: Predictions

    @classmethod
    def gated(cls, solver: Predictions, log_odds: Scores) -> "Answers":
        """Wraps a solver's spans as a classifier gates them."""
        return cls(solver.gated_by(log_odds))

    def metrics(self, split: Split, threshold: float | None = None) -> dict[str, float]:
        """Scores the spans."""
        return self.predictions.metrics(split, threshold)


def score_saved_model(model: Path, dataset: Dataset, name: str) -> dict[str, float]:
    """Scores a saved model on a split, at its own threshold."""
    split = dataset.split(name)
    return predict_split(model, split).metrics(split, threshold_of(model))


def f1_by_question(model: Path, dataset: Dataset, name: str, cache: Path) -> list[float]:
    """Returns a saved model's F1 on each question of a split."""
    split = dataset.split(name)
    found = dev_predictions(model, dataset, cache) if name == "dev" else predict_split(model, split)
    return [100 * outcome.f1 for outcome in found.choices(split).at(threshold_of(model))]
