"""From start and end scores in windows to each question's best spans, by character offset."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainables.data.examples import Split
from trainables.data.windows import Indices, Windows
from trainables.errors import Diverged
from trainables.scoring.abstaining import NEVER, Choices
from trainables.storage import FORMAT_VERSION
from trainables.training.device import Device

SPANS_KEPT = 10
IMPOSSIBLE_BELOW = -1e8

SpanScorer = Callable[[Mapping[str, Tensor]], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Predictions:
    """Row i is question `questions[i]`. Its spans come best first; unused slots are empty and score -inf."""

    questions: Indices
    starts: Indices
    ends: Indices
    scores: NDArray[np.float64]
    no_answer: NDArray[np.float64]
    """The lowest over the question's windows: one window that sees an answer is enough."""

    def texts(self, split: Split) -> list[str]:
        contexts = (split.contexts[split.questions[index].context].text for index in self.questions)
        spans = zip(contexts, self.starts[:, 0], self.ends[:, 0], strict=True)
        return [context[start:end] for context, start, end in spans]

    def choices(self, split: Split) -> Choices:
        confidence = np.maximum(self.scores[:, 0] - self.no_answer, -NEVER)
        return Choices.judge(self.texts(split), confidence, [split.questions[i].answers for i in self.questions])

    def save(self, path: Path, split: Split) -> None:
        with path.open("wb") as file:
            ids = np.array([split.questions[index].id for index in self.questions])
            spans = {
                "starts": self.starts,
                "ends": self.ends,
                "scores": self.scores,
                "no_answer": self.no_answer,
            }
            np.savez_compressed(file, allow_pickle=False, format=FORMAT_VERSION, ids=ids, **spans)


@torch.no_grad()
def predict(model: SpanScorer, windows: Windows, max_answer_words: int, device: Device) -> Predictions:
    order = np.argsort(windows.lengths, kind="stable")
    # Allocated up front: small results kept between a batch's large temporaries fragment the heap by gigabytes.
    offsets = torch.empty(2, len(order), SPANS_KEPT, dtype=torch.int32, device=device.target)
    span_scores = torch.empty(len(order), SPANS_KEPT, device=device.target)
    no_answer_scores = torch.empty(len(order), device=device.target)
    for first in range(0, len(order), device.evaluation_batch):
        rows = slice(first, first + device.evaluation_batch)
        batch = device.put(windows.gather(order[rows], device.pad_to_multiple))
        with device.autocast():
            start, end = model(batch)
        offsets[0, rows], offsets[1, rows], span_scores[rows] = best_spans(start, end, batch, max_answer_words)
        no_answer_scores[rows] = start[:, 0] + end[:, 0]
    starts, ends, scores, no_answer = (each.cpu().numpy() for each in (*offsets, span_scores, no_answer_scores))
    if not np.isfinite(no_answer).all():
        raise Diverged("the model's scores are not finite")
    return merge_windows(windows.question[order], starts, ends, scores, no_answer)


def best_spans(
    start: Tensor, end: Tensor, batch: Mapping[str, Tensor], max_answer_words: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each window's best spans as start character, end character and score, [batch, SPANS_KEPT]."""
    length = start.shape[1]
    start, end = (side.masked_fill(~batch["in_context"], -torch.inf) for side in (start, end))
    position, word = torch.arange(length, device=start.device), batch["word_number"]
    barred = (position[:, None] > position) | (word[:, None, :] >= word[:, :, None] + max_answer_words)
    ends_by_start = end[:, None, :].masked_fill(barred, -torch.inf)  # [batch, start, end]
    # The best k spans begin at the k starts whose own best span is best, so only those rows are ranked.
    rows = (start + ends_by_start.amax(dim=2)).topk(min(SPANS_KEPT, length)).indices
    candidates = start.gather(1, rows)[..., None] + ends_by_start.take_along_dim(rows[..., None], dim=1)
    scores, flat = candidates.flatten(1).topk(SPANS_KEPT)
    return (
        batch["start"].gather(1, rows.gather(1, flat // length)),
        batch["end"].gather(1, flat % length),
        scores,
    )


def merge_windows(
    question: Indices, starts: np.ndarray, ends: np.ndarray, scores: np.ndarray, no_answer: np.ndarray
) -> Predictions:
    questions, row = np.unique(question, return_inverse=True)
    lowest = np.full(len(questions), np.inf)
    np.minimum.at(lowest, row, no_answer)

    possible = scores > IMPOSSIBLE_BELOW
    spans = np.stack([np.broadcast_to(row[:, None], scores.shape), starts, ends], axis=-1)[possible]
    scores = scores[possible]
    best_first = np.lexsort((-scores, spans[:, 0]))
    # Windows overlap, so a span can come twice; its first copy is its best.
    kept = best_first[np.sort(np.unique(spans[best_first], axis=0, return_index=True)[1])]
    owner = spans[kept, 0]
    rank = np.arange(len(kept)) - np.searchsorted(owner, owner)
    kept, slot = kept[rank < SPANS_KEPT], (owner[rank < SPANS_KEPT], rank[rank < SPANS_KEPT])

    shape = (len(questions), SPANS_KEPT)
    merged = Predictions(questions, np.zeros(shape, int), np.zeros(shape, int), np.full(shape, -np.inf), lowest)
    merged.starts[slot], merged.ends[slot], merged.scores[slot] = spans[kept, 1], spans[kept, 2], scores[kept]
    return merged
