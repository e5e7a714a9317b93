"""Turns the start and end scores of windows into each question's best spans, by character offset."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trainables.batching.encoded import Indices
from trainables.batching.windows import Windows
from trainables.scoring.predictions import SPANS_KEPT, Predictions, merge_windows
from trainables.training.device import Device

MOST_PADDING = 12
"""The most tokens by which the windows of one batch differ in length on a CPU."""


def evaluation_batches(windows: Windows, device: Device) -> tuple[Indices, Iterator[tuple[slice, dict[str, Tensor]]]]:
    """Sorts the windows by length. Returns their questions in that order, and each batch with its rows."""
    order = np.argsort(windows.lengths, kind="stable")
    slices = _batch_rows(windows.lengths[order], device)
    batches = ((rows, device.put(windows.gather(order[rows], device.pad_to_multiple))) for rows in slices)
    return windows.question[order], batches


def _batch_rows(lengths: Indices, device: Device) -> Iterator[slice]:
    """Cuts sorted lengths into batches. A CPU pays for padding in full, so its batches end where the length jumps."""
    first = 0
    while first < len(lengths):
        batch = lengths[first : first + device.evaluation_batch]
        size = len(batch) if device.is_gpu else int((batch <= batch[0] + MOST_PADDING).sum())
        yield slice(first, first + size)
        first += size


@torch.no_grad()
def predict(
    model: Callable[[Mapping[str, Tensor]], tuple[Tensor, Tensor]],
    windows: Windows,
    max_answer_words: int,
    device: Device,
    kept: int = SPANS_KEPT,
) -> Predictions:
    """Runs a solver over the windows, and returns each question's `kept` best spans."""
    question, batches = evaluation_batches(windows, device)
    # Allocated up front: small results kept between a batch's large temporaries fragment the heap by gigabytes.
    offsets = torch.empty(2, len(question), kept, dtype=torch.int32, device=device.target)
    span_scores = torch.empty(len(question), kept, device=device.target)
    no_answer_scores = torch.empty(len(question), device=device.target)
    for rows, batch in batches:
        with device.autocast():
            start, end = model(batch)
        offsets[0, rows], offsets[1, rows], span_scores[rows] = best_spans(start, end, batch, max_answer_words, kept)
        no_answer_scores[rows] = start[:, 0] + end[:, 0]
    starts, ends, scores, no_answer = (each.cpu().numpy() for each in (*offsets, span_scores, no_answer_scores))
    return merge_windows(question, starts, ends, scores, no_answer)


def best_spans(
    start: Tensor, end: Tensor, batch: Mapping[str, Tensor], max_answer_words: int, kept: int = SPANS_KEPT
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the start character, end character and score of each window's best spans, each as [batch, kept]."""
    length = start.shape[1]
    start, end = (side.masked_fill(~batch["in_context"], -torch.inf) for side in (start, end))
    position, word = torch.arange(length, device=start.device), batch["word_number"]
    barred = (position[:, None] > position) | (word[:, None, :] >= word[:, :, None] + max_answer_words)
    ends_by_start = end[:, None, :].masked_fill(barred, -torch.inf)  # [batch, start, end]
    # The best k spans begin at the k starts whose own best span is best, so only those rows are ranked.
    rows = (start + ends_by_start.amax(dim=2)).topk(min(kept, length)).indices
    candidates = start.gather(1, rows)[..., None] + ends_by_start.take_along_dim(rows[..., None], dim=1)
    scores, flat = candidates.flatten(1).topk(min(kept, length**2))
    if (lacking := kept - length**2) > 0:
        scores, flat = functional.pad(scores, (0, lacking), value=-torch.inf), functional.pad(flat, (0, lacking))
    return (
        batch["start"].gather(1, rows.gather(1, flat // length)),
        batch["end"].gather(1, flat % length),
        scores,
    )
