"""Runs a network over windows with torch, and decodes its scores into each question's best spans or log-odds."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.batching.encoded import Indices
from trainables.batching.windows import Windows
from trainables.core.errors import InputError, first_line
from trainables.inference.onnx_backend import WindowOutputs
from trainables.inference.progress import Advance, no_progress
from trainables.models.saved import SavedModel
from trainables.scoring.spans import SPANS_KEPT, NBestSpans, Scores, highest_by_question, merge_windows
from trainables.tokenization.tokens import AnyTokenizer
from trainables.training.device import Device

MOST_PADDING = 12
"""The most tokens by which the windows of one batch differ in length on a CPU."""
WINDOWS_SORTED_TOGETHER = 256
"""The number of windows that are batched by length where their outputs are wanted in order."""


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
) -> NBestSpans:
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


@torch.no_grad()
def classify(model: Callable[[Mapping[str, Tensor]], Tensor], windows: Windows, device: Device) -> Scores:
    """Runs a classifier over the windows, and returns each question's highest log-odds of an answer."""
    question, batches = evaluation_batches(windows, device)
    logits = torch.empty(len(question), device=device.target)
    for rows, batch in batches:
        with device.autocast():
            logits[rows] = model(batch)
    return highest_by_question(question, logits.cpu().numpy())


@torch.no_grad()
def _outputs(
    model: Callable[[Mapping[str, Tensor]], Any], windows: Windows, chosen: Indices, device: Device
) -> list[WindowOutputs]:
    """Runs a solver or a classifier over the chosen windows, and returns each with its outputs, in their order."""
    order, found = chosen[np.argsort(windows.lengths[chosen], kind="stable")], {}
    for rows in _batch_rows(windows.lengths[order], device):
        batch = windows.gather(order[rows], device.pad_to_multiple)
        with device.autocast():
            output = model(device.put(batch))
        arrays = [each.float().cpu().numpy() for each in (output if isinstance(output, tuple) else [output])]
        for row, at in enumerate(order[rows]):
            found[at] = {name: each[row] for name, each in batch.items()}, [each[row] for each in arrays]
    return [found[at] for at in chosen]


def _move(model: nn.Module, named: Device | None, cpu_bf16: bool) -> Device:
    """Moves a network to the named device or the best one, and returns that. A GPU may be full, or unfit for torch."""
    try:
        device = named or Device.choose(cpu_bf16)
        next(model.to(device.target).parameters()).sum().item()  # Only a kernel shows that torch can use the card.
    except RuntimeError as error:
        cause = first_line(error)
        if named:
            raise InputError(f"the model cannot run on {named.target} ({cause}). Name another device.") from error
        logging.getLogger("spantune").warning("the model cannot run on the GPU, so it runs on the CPU (%s).", cause)
        device = Device.cpu(cpu_bf16)
        model.to(device.target)
    return device


@dataclass(frozen=True)
class TorchBackend:
    """Runs a network over windows, in batches that shrink until they fit in memory.

    A trial wraps the network that it is training, and a saved model is loaded, so both are decoded by the same code.
    """

    model: nn.Module
    device: Device

    @classmethod
    def load(cls, folder: Path, device: Device | None = None) -> tuple["TorchBackend", AnyTokenizer]:
        """Loads a saved network onto the device, or else onto a GPU that works. Returns it with its tokenizer."""
        with torch.random.fork_rng(devices=[]):  # building a model must not move the caller's random stream
            saved = SavedModel.load(folder)
        model = saved.model.eval()
        device = _move(model, device, saved.rule is not None and saved.rule.cpu_bf16)
        if device.bf16 and not device.is_gpu:
            for layer in model.get_submodule("encoder").modules():
                if isinstance(layer, nn.Linear):
                    layer.bfloat16()  # autocast would round its weights in the same way, again for every batch
        return cls(model, device), saved.tokenizer

    def spans(
        self, windows: Windows, max_answer_words: int, kept: int = SPANS_KEPT, advance: Advance = no_progress
    ) -> NBestSpans:
        """Runs a solver, and returns each question's `kept` best spans."""
        model = self._reporting(windows, advance)
        return self.device.within_memory(partial(predict, model, windows, max_answer_words, kept=kept))

    def log_odds(self, windows: Windows, advance: Advance = no_progress) -> Scores:
        """Runs a classifier, and returns each question's log-odds of an answer."""
        return self.device.within_memory(partial(classify, self._reporting(windows, advance), windows))

    def outputs(self, windows: Windows, batch_size: int | None = None) -> Iterator[WindowOutputs]:
        """Yields each window with the network's outputs for it, in order. It runs at most `batch_size` at once."""
        device = replace(self.device, evaluation_batch=batch_size or self.device.evaluation_batch)
        model, count = device.with_fp32_fallback(self.model), len(windows.question)
        for first in range(0, count, WINDOWS_SORTED_TOGETHER):
            chosen = np.arange(first, min(first + WINDOWS_SORTED_TOGETHER, count))
            yield from device.within_memory(partial(_outputs, model, windows, chosen))

    def _reporting(self, windows: Windows, advance: Advance) -> Callable[[Mapping[str, Tensor]], Any]:
        """Wraps the network so that it tells `advance` each batch's share of the windows."""
        score = self.device.with_fp32_fallback(self.model)

        def model(batch: Mapping[str, Tensor]) -> Any:
            output = score(batch)
            advance(len(batch["id"]) / len(windows.question))
            return output

        return model
