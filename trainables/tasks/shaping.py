"""Gives a student its shape: cuts it from its start, as large as the latency budget allows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_tokenizer
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.core.cache import cached
from trainables.core.checksums import fingerprint, folder_fingerprint
from trainables.core.errors import TooSlow
from trainables.core.storage import Record
from trainables.core.upgrades import CACHE_FORMAT
from trainables.datasets.dataset import Dataset
from trainables.datasets.examples import UNPLACED, Split
from trainables.inference.bert_graph import is_bert_solver
from trainables.models import cutting
from trainables.models.bert_layers import blocks
from trainables.models.config import is_saved_model
from trainables.models.hub_encoder import HubSolver
from trainables.models.importance import Importance, Shape, choose_shape, measure_importance
from trainables.models.pretrained import longest_input
from trainables.models.saved import AnswerRule, SavedModel, start_from
from trainables.models.token_pruning import LEAST_TOKENS, PruningSolver
from trainables.tasks.config import StudentConfig
from trainables.tasks.quantizing import time_in_int8
from trainables.tokenization.tokenizers import HubTokenizer
from trainables.tokenization.trimming import trim_vocabulary

IMPORTANCE_VERSION = 2
CALIBRATION_TOKENS = 24_000
"""The text on which units are ranked and weights fitted again. Three times as much gains little."""
CALIBRATION_READING = WindowConfig(focus_length=256)
CLOSE_ENOUGH = 0.96
"""The share of the budget from which a shape counts as filling it."""
MOST_TIMINGS = 6
LARGEST_REPLACEMENT, THINNEST_SHARE = 2, 2 / 3
"""How many times as large a start may be as the one it replaces, and the share of a budget its thinnest shape may take.

Ranking the units of a large model takes over 5 GB, and a student near its thinnest shape keeps little of its start.
"""
MOST_LONG_ANSWERS = 0.1
"""The share of answers longer than `LEAST_TOKENS` above which token pruning loses more on them than it gains."""
USUAL_ANSWER_WORDS = 30
"""The limit on an answer while a shape is timed, and the lowest to which a longer limit is cut."""
QUESTIONS_FOR_VOCABULARY, QUESTIONS_FOR_ANSWERS = 30_000, 1000
FOCUS_LENGTHS = (384, 256, 192, 160, 128, 112, 96, 80, 64, 48)
F1_OF_ALL_ANSWERS, F1_OF_HALVING = 70.0, 1.5
"""The rough losses that are weighed: of reading no answer at all, and of a start that is cut to half its latency.

The second grows with the square of the factor by which the start exceeds the budget, less one.
"""


def _unfitted_rule(config: StudentConfig) -> AnswerRule:
    return AnswerRule(windows=config.part(WindowConfig), max_answer_words=USUAL_ANSWER_WORDS, threshold=0.0)


def _without_pruning(config: StudentConfig) -> StudentConfig:
    return config.model_copy(update={"token_pruning": 0.0})


def _latency(solver: nn.Module, tokenizer: HubTokenizer, config: StudentConfig, dev: Split) -> float:
    student = PruningSolver(solver, config.token_pruning)
    return time_in_int8(SavedModel(student, tokenizer, _unfitted_rule(config)), dev)


@dataclass(frozen=True)
class Start:
    """A BERT-like model that students are cut from."""

    folder: Path
    solver: PruningSolver
    tokenizer: HubTokenizer

    @classmethod
    def load(cls, folder: Path) -> "Start":
        """Loads a reader, or a bare encoder with a new head. Dropout is off, as it only blurs what a student copies."""
        solver, tokenizer = start_from(folder, "", HubSolver, 0.0, keep_head=True, seed=0).model, load_tokenizer(folder)
        assert isinstance(tokenizer, HubTokenizer)
        return cls(folder, cutting.unpadded(solver).eval(), tokenizer)

    @property
    def can_prune(self) -> bool:
        """Whether its students may prune tokens. Routers are fitted to a start's answers, and cannot be traced."""
        return is_saved_model(self.folder) and is_bert_solver(self.solver)

    def calibration(self, examples: Split) -> list[dict[str, torch.Tensor]]:
        """Returns the windows of the first of these questions, each as a batch of one."""
        some = examples.select(examples.questions[: CALIBRATION_TOKENS // 10])
        data = EncodedSplit.encode(some, self.tokenizer)
        length = min(CALIBRATION_READING.window_length, longest_input(self.folder))
        reading = CALIBRATION_READING.model_copy(update={"window_length": length})
        windows = Windows.sliding(data, reading, np.arange(len(some.questions)))
        count = 1 + np.count_nonzero(np.cumsum(windows.lengths)[:-1] < CALIBRATION_TOKENS)
        batches = (windows.gather(np.array([at])) for at in range(count))
        return [{name: torch.from_numpy(each) for name, each in batch.items()} for batch in batches]

    def importance(self, windows: list[dict[str, torch.Tensor]], cache: Path) -> Importance:
        """Returns the ranking of the start's units on these windows, which is measured once for all trials."""

        def build(folder: Path) -> None:
            measure_importance(self.solver, windows, is_saved_model(self.folder)).save(folder)

        key = [IMPORTANCE_VERSION, folder_fingerprint(self.folder), [each["id"].tolist() for each in windows]]
        return Importance.load(cached(cache / f"importance-{fingerprint(key)}", build))

    def meets_budget(self, config: StudentConfig, dev: Split) -> bool:
        """Tells whether there is a budget, and the start meets it with nothing cut or pruned."""
        budget = config.max_latency
        return budget is not None and _latency(self.solver, self.tokenizer, _without_pruning(config), dev) <= budget

    def can_replace(self, other: "Start", config: StudentConfig, dataset: Dataset) -> bool:
        """Tells whether it can take another start's place: it reads the windows, and is not too large or too slow."""
        own, others = (sum(block.last.weight.numel() for block in blocks(each.solver)) for each in (self, other))
        if config.window_length > longest_input(self.folder) or own > LARGEST_REPLACEMENT * others:
            return False
        return self._has_room(config, dataset)

    def is_better_unpruned(self, config: StudentConfig, dataset: Dataset) -> bool:
        """Tells whether many answers are too long for token pruning, and the budget can be met without it."""
        labels = EncodedSplit.encode(dataset.split("train").cut(QUESTIONS_FOR_ANSWERS), self.tokenizer).labels
        lengths = (labels["last"] - labels["first"] + 1)[labels["first"] != UNPLACED]
        are_long = np.count_nonzero(lengths > LEAST_TOKENS) > MOST_LONG_ANSWERS * len(lengths)
        return bool(are_long) and self._has_room(_without_pruning(config), dataset)

    def _has_room(self, config: StudentConfig, dataset: Dataset) -> bool:
        return not config.max_latency or self.least_latency(config, dataset) <= THINNEST_SHARE * config.max_latency

    def least_latency(self, config: StudentConfig, dataset: Dataset) -> float:
        """Measures the thinnest student of these settings, which has one head and a few neurons in each layer."""
        thinnest = cutting.narrowed(self.solver, choose_shape(Importance.unranked(self.solver), config.layers, 0, 0))
        config = config if self.can_prune else _without_pruning(config)
        return _latency(thinnest, self.tokenizer, config, dataset.split("dev"))


class StudentRecord(Record):
    """What is known of a student besides its weights. A trial keeps it, as another timing would give another shape."""

    stored_as = CACHE_FORMAT
    file_name = "student.json"

    latency_ms: float
    layers: list[int]
    """The start's layers that the student has kept."""
    token_pruning: float
    routers: list[list[float]]


def shape_student(
    start: Start, config: StudentConfig, transfer: Split, dataset: Dataset, cache: Path
) -> tuple[SavedModel, StudentRecord]:
    """Cuts a student that meets the budget, or raises TooSlow."""
    train, dev = dataset.split("train"), dataset.split("dev")
    if not start.can_prune or start.meets_budget(config, dev):
        config = _without_pruning(config)
    if config.max_latency and config.fit_focus:
        config = config.model_copy(update={"focus_length": _best_focus(start, config, train, dev)})
    if config.max_latency and (least := start.least_latency(config, dataset)) > config.max_latency:
        raise TooSlow("its thinnest shape", least, config.max_latency)
    known = _texts_of(train.cut(QUESTIONS_FOR_VOCABULARY).joined(transfer))
    tokenizer, ids = trim_vocabulary(start.tokenizer, known, config.vocabulary, _texts_of(dev))
    trimmed = cutting.sharing_weights(start.solver)
    cutting.keep_embeddings(trimmed, ids)
    windows = start.calibration(transfer)
    importance = start.importance(windows, cache)

    def shape_at(scale: float) -> Shape:
        shares = scale * config.heads, scale * config.feed_forward
        return choose_shape(importance, config.layers, *shares, config.token_pruning)

    def latency_at(scale: float) -> float:
        return _latency(cutting.narrowed(trimmed, shape_at(scale)), tokenizer, config, dev)

    if config.max_latency:
        uncut = 1 / min(config.heads, config.feed_forward)
        scale, latency = fill_budget(latency_at, config.max_latency, least, uncut)
    else:
        scale, latency = 1.0, latency_at(1.0)
    shape = shape_at(scale)
    student = cutting.cut(start.solver, importance, shape, windows, config.token_pruning)
    cutting.keep_embeddings(student, ids)
    record = StudentRecord(
        latency_ms=latency,
        layers=[at for at, each in enumerate(shape.units[::2]) if len(each)],
        token_pruning=config.token_pruning,
        routers=student.routers.tolist(),
    )
    return SavedModel(student, tokenizer, _unfitted_rule(config)), record


def _texts_of(split: Split) -> set[str]:
    return {each.text for each in split.contexts} | {each.text for each in split.questions}


def _best_focus(start: Start, config: StudentConfig, train: Split, dev: Split) -> int | None:
    """Chooses how much to read, up to `focus_length`. Less text loses answers, but buys a wider student."""
    assert config.max_latency is not None
    data = EncodedSplit.encode(train.cut(QUESTIONS_FOR_ANSWERS), start.tokenizer)
    questions, reading = np.arange(len(data.labels)), config.part(WindowConfig)
    lengths = [config.focus_length, *(each for each in FOCUS_LENGTHS if each < (config.focus_length or math.inf))]
    windows = [Windows.sliding(data, reading.model_copy(update={"focus_length": x}), questions) for x in lengths]
    tokens = np.array([np.median(np.bincount(each.question, each.lengths)) for each in windows])
    lost = np.array([each.count_lost_answers(data) for each in windows]) / len(questions)
    uncut = _latency(start.solver, start.tokenizer, config, dev)
    excess = np.maximum(0, uncut * tokens / tokens[0] / config.max_latency - 1)
    return lengths[int(np.argmin(F1_OF_ALL_ANSWERS * lost + F1_OF_HALVING * excess**2))]


def fill_budget(latency_at: Callable[[float], float], budget: float, least: float, most: float) -> tuple[float, float]:
    """Finds the largest scale up to `most` that is within the budget, and returns it with its latency.

    Latency is nearly linear in the scale, from `least` at 0, so each guess lies on the line through the two nearest.
    """
    fits, misses, scale = (0.0, least), None, min(1.0, most)
    for _ in range(MOST_TIMINGS):
        latency = latency_at(scale)
        fits, misses = ((scale, latency), misses) if latency <= budget else (fits, (scale, latency))
        if fits[0] == most or (fits[0] and fits[1] >= CLOSE_ENOUGH * budget):
            break
        (low, fast), (high, slow) = (fits, misses) if misses else ((0.0, least), fits)
        aim = max(fast, (1 + CLOSE_ENOUGH) / 2 * budget)
        scale = min(most, low + (high - low) * (aim - fast) / (slow - fast)) if slow > fast else most
    return fits
