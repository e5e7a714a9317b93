"""What the built-in stages share: their base class, their inputs, and what they fetch."""

from pathlib import Path
from typing import ClassVar

from trainables.core.stage import Config, Fetch, Input, Stage
from trainables.datasets.dataset import Dataset
from trainables.models.pretrained import fetch_encoder

ENCODER = Input("encoder")
ANSWERS = Input("answers")
MEMBERS = Input("answers", many=True)


def _fetch_vectors(name: str, cache: Path) -> Path | None:
    from trainables.tokenization.vectors import fetch_vectors  # imports numpy, and input errors must be quick

    return fetch_vectors(name, cache)


VECTORS: Fetch = _fetch_vectors
PRETRAINED: Fetch = fetch_encoder


class AnsweringStage(Stage[Config]):
    """One whose model is in our own format, and answers questions."""

    makes: ClassVar[tuple[str, ...]] = ("answers",)

    def score(self, model: Path, dataset: Dataset, split: str) -> dict[str, float]:
        from trainables.inference.answering import score_saved_model

        return score_saved_model(model, dataset, split)

    def f1_by_question(self, model: Path, dataset: Dataset, split: str, cache: Path) -> list[float]:
        from trainables.inference.answering import f1_by_question

        return f1_by_question(model, dataset, split, cache)
