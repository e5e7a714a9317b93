"""Counts the answers that a model cannot give, because they lie outside the text that it chooses to read."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_tokenizer
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.datasets.examples import UNPLACED, Split
from trainables.inference.answering import SOLVER_FOLDER, is_classifier, read_ensemble
from trainables.models.config import ENSEMBLE, ModelRecord


def count_out_of_focus(model: Path, split: Split) -> dict[str, Any] | None:
    """Counts the split's answers, those that each of the model's solvers misses, and those that all of them miss.

    Returns None if each solver reads all of the text.
    """
    missed = [_missed_by(solver, split) for solver in _solvers(model)]
    if all(each is None for each in missed):
        return None
    by_solver = np.stack([np.zeros(len(split.questions), bool) if each is None else each for each in missed])
    return {
        "answers": sum(question.start != UNPLACED for question in split.questions),
        "missed": int(by_solver.all(axis=0).sum()),
        "missed_by_each": by_solver.sum(axis=1).tolist(),
    }


def _solvers(model: Path) -> list[Path]:
    """Returns the networks that have a say in the choice of the span."""
    if ModelRecord.read(model).kind != ENSEMBLE:
        return _solvers(model / SOLVER_FOLDER) if is_classifier(model) else [model]
    rule, members = read_ensemble(model)
    voters = [each for each in members if rule != "gated" or not is_classifier(each)] or list(members)
    return [solver for each in voters for solver in _solvers(each)]


def _missed_by(solver: Path, split: Split) -> NDArray[np.bool_] | None:
    """Marks the questions whose answer starts in text that the solver skips. Returns None if it skips nothing."""
    config = WindowConfig.from_stored((ModelRecord.read(solver).rule or {})["windows"])
    if not (config.focus_length or config.passages):
        return None
    whole = EncodedSplit.encode(split, load_tokenizer(solver))
    return Windows.sliding(whole, config, np.arange(len(split.questions))).lost_answers(whole)
