"""Gets the spans of any saved model: by running it, from what its trial saved, or through the cache."""

import time
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zipfile import BadZipFile

import numpy as np

from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_tokenizer
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.core.cache import cached, note_repair
from trainables.core.checksums import find_damage, fingerprint, folder_fingerprint
from trainables.core.errors import Damaged
from trainables.core.stage import TrialFolder
from trainables.core.storage import Record
from trainables.core.upgrades import CACHE_FORMAT
from trainables.datasets.dataset import ALL_LABELS, Dataset
from trainables.datasets.examples import Split
from trainables.inference.model_folders import ONNX_FILE
from trainables.inference.onnx_backend import OnnxBackend, WindowOutputs
from trainables.inference.progress import Advance, no_progress, scaled, showing_progress
from trainables.models.config import ENSEMBLE, EnsembleRule, ModelRecord
from trainables.models.pretrained import PretrainedRecord
from trainables.scoring.spans import SPANS_KEPT, Member, NBestSpans, Scores, combine
from trainables.tokenization.tokens import AnyTokenizer, EncodedTexts, count_within

if TYPE_CHECKING:
    from trainables.inference.torch_backend import TorchBackend
    from trainables.training.device import Device

SOLVER_FOLDER = "solver"
PREDICTIONS_VERSION = 1
ALL_TEXT = {"focus_length": None, "passages": None}
"""The window settings with which a model reads every word of a context."""
TOKENS_AT_ONCE = 4_000_000
"""The most context tokens that are read together, counted once for each question.

It bounds memory, and is high so that a dev split gets the very batches, and so the rounding, that its trial gave it.
"""

SPANS, LOG_ODDS = "spans.npz", "log-odds.npy"


class Network:
    """A loaded solver, or a loaded classifier with the solver that it gates."""

    def __init__(
        self, folder: Path, threads: int | None = None, in_bulk: bool = False, device: "Device | None" = None
    ) -> None:
        rule = ModelRecord.read(folder).rule
        if rule is None:
            raise TypeError(f"{folder} was only pretrained, and answers no questions")
        self.windows, self.max_answer_words = WindowConfig.from_stored(rule["windows"]), rule["max_answer_words"]
        self._by_expected_f1: bool = rule["expected_f1"]
        self._backend, self.tokenizer = _load_backend(folder, threads, in_bulk, device)
        self.solver = load_model(folder / SOLVER_FOLDER, threads, in_bulk, device) if is_classifier(folder) else None
        self.threshold: float = rule["threshold"]
        fetched = PretrainedRecord.read_if_present(folder)
        self.longest_window = fetched.longest_input if fetched else self.windows.window_length
        """The most tokens that the network is known to read at once."""

    def outputs(self, windows: Windows, batch_size: int | None = None) -> Iterator[WindowOutputs]:
        """Yields each window with the network's raw outputs for it, in order. It runs at most `batch_size` at once."""
        return self._backend.outputs(windows, batch_size)

    def predict(
        self, split: Split, advance: Advance = no_progress, kept: int = SPANS_KEPT, all_text: bool = False
    ) -> NBestSpans:
        """Returns each question's `kept` best spans.

        With `all_text`, even a model that was trained to read only its best sentences or windows reads every word.
        """
        if self.solver:
            advance = scaled(advance, 0.5)
        config = self.windows.model_copy(update=ALL_TEXT) if all_text else self.windows
        spans, log_odds = [], []
        for part in _parts(EncodedSplit.encode(split, self.tokenizer)):
            count = len(part.labels)
            if not part.texts.lengths[count:].any():  # no token to make a window of
                spans.append(NBestSpans.without_spans(count, kept))
                log_odds.append(np.zeros(count))
                continue
            windows = Windows.sliding(part, config, np.arange(count))
            own = scaled(advance, count / len(split.questions))
            if self.solver:
                log_odds.append(self._backend.log_odds(windows, own))
            else:
                found = self._backend.spans(windows, self.max_answer_words, kept, own)
                spans.append(found.by_expected_f1() if self._by_expected_f1 else found)
        if self.solver:
            return self.solver.predict(split, advance, kept, all_text).gated_by(np.concatenate(log_odds))
        return NBestSpans.joined(spans)


def _load_backend(
    folder: Path, threads: int | None, in_bulk: bool, device: "Device | None"
) -> tuple["OnnxBackend | TorchBackend", AnyTokenizer]:
    if (folder / ONNX_FILE).exists():
        return OnnxBackend(folder / ONNX_FILE, threads, in_bulk), load_tokenizer(folder)
    from trainables.inference.torch_backend import TorchBackend  # a model in ONNX must run without torch

    return TorchBackend.load(folder, device)


def _parts(data: EncodedSplit) -> Iterator[EncodedSplit]:
    """Cuts a split into runs of questions with their contexts. A context is tokenized once, for all parts."""
    lengths = data.texts.lengths
    if len(lengths) == 2:  # one question with its context
        yield data
        return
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

    def __init__(
        self, folder: Path, threads: int | None = None, in_bulk: bool = False, device: "Device | None" = None
    ) -> None:
        self.rule, weights = read_ensemble(folder)
        self.threshold = threshold_of(folder)
        self.members = [
            (load_model(each, threads, in_bulk, device), weight, is_classifier(each))
            for each, weight in weights.items()
        ]

    def predict(
        self, split: Split, advance: Advance = no_progress, kept: int = SPANS_KEPT, all_text: bool = False
    ) -> NBestSpans:
        """Returns each question's `kept` best spans, as `Network.predict` does."""
        each = scaled(advance, 1 / len(self.members))
        members = [
            Member(model.predict(split, each, kept, all_text), weight, judges) for model, weight, judges in self.members
        ]
        return combine(members, self.rule)


def load_model(
    folder: Path, threads: int | None = None, in_bulk: bool = False, device: "Device | None" = None
) -> Network | LoadedEnsemble:
    """Loads a saved model of any kind that answers questions. It needs none of its files afterwards.

    `threads` is how many a model in ONNX may use, and `in_bulk` says that it will get many questions at a time. One in
    torch uses the threads of the process, and the `device` if one is given.
    """
    return (LoadedEnsemble if ModelRecord.read(folder).kind == ENSEMBLE else Network)(folder, threads, in_bulk, device)


def predict_split(model: Path, split: Split, progress: bool = False) -> NBestSpans:
    """Loads a saved model, and returns its spans for the questions of a split."""
    with showing_progress(len(split.questions), progress) as advance:
        return load_model(model, in_bulk=True).predict(split, advance)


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


def spans_on_dev(model: Path, dataset: Dataset, cache: Path) -> NBestSpans:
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
    return spans_on_dev(TrialFolder(cached(cache / f"predictions-{key}", build)).model, dataset, cache)


@lru_cache(maxsize=1)
def dev_text(dataset: Dataset) -> Split:
    """Returns the dev split, which is read only once for all the trials of an ensemble's search."""
    return dataset.split("dev")


class DamagedSpans(Damaged):
    """A trial's saved spans cannot be read. Most callers can do without them, so the message gives no remedy."""


def saved_spans(folder: TrialFolder, data_key: str) -> NBestSpans | None:
    """Reads the spans on dev that a trial saved. Returns None if it saved none, or saved them for other data."""
    if fault := find_damage(folder, folder.dev_spans):
        raise DamagedSpans(fault)
    if not folder.dev_spans.exists():
        return None
    try:
        return NBestSpans.load(folder.dev_spans, data_key)
    except (OSError, EOFError, ValueError, KeyError, NotImplementedError, BadZipFile, zlib.error) as error:
        raise DamagedSpans(f"{folder.dev_spans} is damaged") from error


class SplitScores(NamedTuple):
    """How a saved model does on a split, at the threshold that it has from dev."""

    metrics: dict[str, float]
    f1_by_question: Scores


def score_model(model: Path, dataset: Dataset, name: str, cache: Path) -> SplitScores:
    """Scores a saved model on the split of this name. The model runs only if its spans there are not stored yet.

    On all labels, a cross-validated model has its held-out answers, and the threshold that is best for them. Any other
    model gets such a threshold too, so that the two compare.
    """
    split, threshold = dataset.split(name), threshold_of(model)
    if name == ALL_LABELS:
        found = saved_spans(TrialFolder(model.parent), dataset.key_of(name)) or spans_on_split(model, split, cache)
        threshold = found.choices(split).fit_threshold()
    else:
        found = spans_on_dev(model, dataset, cache) if name == "dev" else spans_on_split(model, split, cache)
    f1_by_question = np.array([100 * outcome.f1 for outcome in found.choices(split).at(threshold)])
    return SplitScores(found.metrics(split, threshold), f1_by_question)


def spans_on_split(model: Path, split: Split, cache: Path) -> NBestSpans:
    """Returns a model's spans for any questions, through the cache, so that no model reads the same questions twice.

    An ensemble's spans are combined from those of its members, which may be stored already.
    """
    kind = ModelRecord.read(model).kind
    if kind == ENSEMBLE:
        rule, weights = read_ensemble(model)
        members = [
            Member(spans_on_split(member, split, cache), weight, is_classifier(member))
            for member, weight in weights.items()
        ]
        return combine(members, rule)
    folder = _cached_spans(model, split, cache)
    found = NBestSpans.load(folder / SPANS, folder.name)
    assert found is not None
    return replace(found, classifier_log_odds=np.load(folder / LOG_ODDS)) if kind.is_classifier else found


class Timing(Record):
    """How long a model took to give the cached spans beside this file."""

    stored_as = CACHE_FORMAT
    file_name = "timing.json"

    seconds: float


def seconds_to_answer(model: Path, split: Split, cache: Path) -> float:
    """Returns how long the model took to load and to answer these questions, the one time that it did."""
    return Timing.read(_cached_spans(model, split, cache)).seconds


def _cached_spans(model: Path, split: Split, cache: Path) -> Path:
    """Returns the cached folder of a network's spans for these questions, and runs the network if there is none."""
    asked = [[context.text for context in split.contexts], [(each.text, each.context) for each in split.questions]]
    name = f"answers-{fingerprint([PREDICTIONS_VERSION, folder_fingerprint(model), asked])}"

    def build(folder: Path) -> None:
        start = time.perf_counter()
        found = predict_split(model, split)
        Timing(seconds=time.perf_counter() - start).write(folder)
        found.save(folder / SPANS, split, name)
        if found.classifier_log_odds is not None:
            np.save(folder / LOG_ODDS, found.classifier_log_odds, allow_pickle=False)

    return cached(cache / name, build)
