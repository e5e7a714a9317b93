"""Scores several systems on the same questions, and each against the first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.compare.questions import choose_questions, tries_on, warnings_on
from pipeline.compare.systems import System
from pipeline.formatting import counted
from trainables.core.errors import InputError, printable
from trainables.datasets.examples import Split
from trainables.datasets.sources import Source
from trainables.scoring.abstaining import cross_validated
from trainables.scoring.intervals import articles_by_question, paired_gain
from trainables.scoring.metrics import Outcome, judge_predictions, summarise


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
        outcomes, missing, is_fitted = _judge(system, split)
        scores.append(np.array([100 * outcome.f1 for outcome in outcomes]))
        row: dict[str, Any] = {
            "name": system.name,
            "kind": system.kind,
            "metrics": summarise(outcomes),
            "missing": missing,
        }
        lacking = [f"{system.name} lacks {counted(missing, 'answer')}, and each counts as wrong."] if missing else []
        rows.append(row | {"is_fitted": is_fitted, "warnings": [*warnings_on(system, questions, source), *lacking]})
    rows[0] |= dict.fromkeys(("gain", "low", "high", "over", "candidates", "is_real"))
    tries = [tries_on(system, questions, source) for system in systems]
    for at in range(1, len(rows)):
        # A difference is real whichever way it points, unless the system that leads has learned these questions.
        leaders = tries[at if scores[at].mean() > scores[0].mean() else 0]
        figures = paired_gain(scores[at] - scores[0], split, (len(rows) - 1) * (leaders or 1))
        rows[at] |= figures | {"is_real": leaders is not None and not figures["low"] <= 0 <= figures["high"]}
    return {"data": questions.data, "split": questions.split_name, "questions": len(split.questions), "systems": rows}


def _judge(system: System, split: Split) -> tuple[list[Outcome], int, bool]:
    """How each question went, how many have no answer from the system, and whether it was given a threshold.

    A download's own threshold may not suit these questions, which would flatter every model that was fitted to them.
    So it also gets one from the other articles, and counts with the better of the two.
    """
    if system.kind == "download":
        choices, threshold = system.choices(split)
        own, fitted = choices.at(threshold), cross_validated([choices], articles_by_question(split))
        is_fitted = summarise(fitted)["f1"] > summarise(own)["f1"]
        return fitted if is_fitted else own, 0, is_fitted
    answers = system.answer(split)
    return judge_predictions(split, answers), sum(question.id not in answers for question in split.questions), False
