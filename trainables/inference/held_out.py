"""A model's answers to held-out questions, kept in the cache so that no model reads the same questions twice."""

import time
from pathlib import Path

import numpy as np

from trainables.core.formats import CACHE_FORMAT
from trainables.core.storage import cached, fingerprint, folder_fingerprint, read_record, write_record
from trainables.datasets.examples import Split
from trainables.inference.answering import PREDICTIONS_VERSION, Answers, answer, is_classifier, member_folder
from trainables.models.kinds import ENSEMBLE, ModelRecord
from trainables.scoring.combining import Member, combine
from trainables.scoring.predictions import Predictions

SPANS, LOG_ODDS, TIMING = "spans.npz", "log-odds.npy", "timing.json"


def stored_answers(model: Path, split: Split, cache: Path) -> Answers:
    """An ensemble's answers are combined from its members', which may be stored already."""
    record = ModelRecord.read(model)
    if record.kind == ENSEMBLE:
        shape = record.shape["ensemble"]
        weights = {member_folder(model, number): weight for number, weight in enumerate(shape["weights"], start=1)}
        members = [
            Member(stored_answers(member, split, cache).predictions, weight, is_classifier(member))
            for member, weight in weights.items()
        ]
        return Answers(combine(members, shape["rule"]))
    folder = _answered(model, split, cache)
    predictions = Predictions.load(folder / SPANS, folder.name)
    assert predictions is not None
    return Answers(predictions, np.load(folder / LOG_ODDS) if record.kind.is_classifier else None)


def seconds_to_answer(model: Path, split: Split, cache: Path) -> float:
    """How long the model took to load and to answer, the one time that it did."""
    return read_record(_answered(model, split, cache) / TIMING, CACHE_FORMAT)["seconds"]


def _answered(model: Path, split: Split, cache: Path) -> Path:
    asked = [[context.text for context in split.contexts], [(each.text, each.context) for each in split.questions]]
    name = f"answers-{fingerprint([PREDICTIONS_VERSION, folder_fingerprint(model), asked])}"

    def build(folder: Path) -> None:
        start = time.perf_counter()
        answers = answer(model, split)
        write_record(folder / TIMING, CACHE_FORMAT, {"seconds": time.perf_counter() - start})
        answers.predictions.save(folder / SPANS, split, name)
        if answers.log_odds is not None:
            np.save(folder / LOG_ODDS, answers.log_odds, allow_pickle=False)

    return cached(cache / name, build)
