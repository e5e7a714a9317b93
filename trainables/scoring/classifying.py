"""From a classifier's windows to each question's log-odds, and paper 2's classification report."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainables.batching.windows import Windows
from trainables.core.errors import Diverged
from trainables.scoring.decoding import evaluation_batches
from trainables.scoring.metrics import percent
from trainables.scoring.predictions import Scores
from trainables.training.device import Device


@torch.no_grad()
def classify(model: Callable[[Mapping[str, Tensor]], Tensor], windows: Windows, device: Device) -> Scores:
    """For each question, in ascending order, the highest log-odds of any window: one that sees an answer is enough."""
    question, batches = evaluation_batches(windows, device)
    logits = torch.empty(len(question), device=device.target)
    for rows, batch in batches:
        with device.autocast():
            logits[rows] = model(batch)
    if not logits.isfinite().all():
        raise Diverged("the model's scores are not finite")
    questions, row = np.unique(question, return_inverse=True)
    highest = np.full(len(questions), -np.inf)
    np.maximum.at(highest, row, logits.cpu().numpy())
    return highest


def classification_report(log_odds: Scores, answerable: NDArray[np.bool_]) -> dict[str, float]:
    """Of the classifier's own decision, at even odds."""
    says_answerable = log_odds > 0
    right = says_answerable == answerable
    report = {"accuracy": percent(right.tolist())}
    for name, side in (("answerable", True), ("unanswerable", False)):
        report[f"{name}_precision"] = percent(right[says_answerable == side].tolist())
        report[f"{name}_recall"] = percent(right[answerable == side].tolist())
    return report
