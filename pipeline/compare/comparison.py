"""Scores several systems on the same questions, and each against the first."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.compare.questions import choose_questions, warnings_on
from pipeline.compare.systems import System
from pipeline.formatting import counted
from trainables.core.errors import InputError, printable
from trainables.datasets.examples import Split
from trainables.datasets.sources import Source
from trainables.scoring.bootstrap import paired_gain
from trainables.scoring.metrics import judge_predictions, summarise

OFTEN_ABSTAINS_BELOW = 80.0


def compare(systems: Sequence[System], source: Source | None, split_name: str | None) -> dict[str, Any]:
    """The record that `compare --json` prints."""
    questions = choose_questions(systems, source, split_name)
    split, place = questions.split, f"{printable(questions.data)} ({questions.split_name})"
    if not any(question.answers for question in split.questions):
        raise InputError(f"{place}: no question has an answer to score by. Choose another --split or --data.")
    for system in systems:
        if system.predictions is not None and not any(each.id in system.predictions for each in split.questions):
            raise InputError(f"{printable(system.name)}: has none of the ids of {place}. Check --data and --split.")
    rows, scores = [], []
    for system in systems:
        answers = system.answer(split)
        outcomes = judge_predictions(split, answers)
        scores.append(np.array([100 * outcome.f1 for outcome in outcomes]))
        row: dict[str, Any] = {"name": system.name, "kind": system.kind, "metrics": summarise(outcomes)}
        row["missing"] = sum(question.id not in answers for question in split.questions)
        row["warnings"] = [*warnings_on(system, questions, source), *_warnings_on_answers(row)]
        rows.append(row | _against_first(scores, split))
    return {"data": questions.data, "split": questions.split_name, "questions": len(split.questions), "systems": rows}


def _against_first(scores: Sequence[Any], split: Split) -> dict[str, Any]:
    """Of the last system so far. Here a difference is real whichever way it points."""
    if len(scores) == 1:
        return dict.fromkeys(("gain", "low", "high", "over", "is_real"))
    ahead, behind = paired_gain(scores[-1] - scores[0], split), paired_gain(scores[0] - scores[-1], split)
    return ahead | {"is_real": ahead["is_real"] or behind["is_real"]}


def _warnings_on_answers(row: Mapping[str, Any]) -> list[str]:
    warnings = []
    if row["missing"]:
        warnings.append(f"{row['name']} lacks {counted(row['missing'], 'answer')}, and each counts as wrong.")
    if row["kind"] == "download" and (answered := row["metrics"]["a"]) < OFTEN_ABSTAINS_BELOW:
        warnings.append(
            f"{row['name']} answers only {answered:.0f}% of the answerable questions. A threshold fitted to your data "
            "may score higher: the first phase of `spantune search adapt` fits one."
        )
    return warnings
