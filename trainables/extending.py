"""What a user's own stage imports. These names stay stable; see docs/reference/python.md."""

from collections.abc import Sequence

from trainables.core.reports import Report
from trainables.core.settings import StageConfig
from trainables.core.stage import Input, Stage, TrialContext
from trainables.datasets.examples import Split

__all__ = ["Input", "Report", "Stage", "StageConfig", "Trial", "answer_metrics"]

Trial = TrialContext


def answer_metrics(
    split: Split, answers: Sequence[tuple[str, float]], threshold: float | None = None
) -> dict[str, float]:
    """Returns all metrics of a model's answers, as a `Report` needs them.

    Args:
        split: A split of `trial.dataset`.
        answers: A tuple of a text and a confidence for each question.
        threshold: The confidence above which the model answers. By default the best one is found, and returned as the
            metric `threshold`.
    """
    import numpy as np

    from trainables.scoring.metrics import Choices

    texts, confidence = [text for text, _ in answers], np.array([each for _, each in answers], dtype=float)
    golds = [question.answers for question in split.questions]
    contexts = [split.contexts[question.context].text for question in split.questions]
    return Choices.judge(texts, confidence, golds, contexts, split.segmentation).metrics(threshold)
