"""Turns a classifier's scores for windows into each question's log-odds."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from trainables.batching.windows import Windows
from trainables.scoring.decoding import evaluation_batches
from trainables.scoring.predictions import Scores, highest_by_question
from trainables.training.device import Device


@torch.no_grad()
def classify(model: Callable[[Mapping[str, Tensor]], Tensor], windows: Windows, device: Device) -> Scores:
    """Runs a classifier over the windows, and returns each question's highest log-odds of an answer."""
    question, batches = evaluation_batches(windows, device)
    logits = torch.empty(len(question), device=device.target)
    for rows, batch in batches:
        with device.autocast():
            logits[rows] = model(batch)
    return highest_by_question(question, logits.cpu().numpy())
