"""Runs a converted network with ONNX Runtime. Nothing here needs torch."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.batching.windows import Windows
from trainables.inference.progress import Advance
from trainables.scoring.spans import NBestSpans, Scores, highest_by_question, merge_windows

Array = NDArray[Any]
ERRORS_ONLY = 3


def import_runtime() -> ModuleType:
    """Imports ONNX Runtime with its telemetry off. Call this before anything else that imports ONNX Runtime."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as it starts
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a program that had imported it already
    return onnxruntime


def graph_inputs(batch: Mapping[str, Array]) -> dict[str, Array]:
    """Returns the batch with whole numbers as int64, the only width for which every operator exists."""
    return {name: each.astype(np.int64) if each.dtype.kind in "iu" else each for name, each in batch.items()}


class OnnxBackend:
    """Runs an ONNX graph over windows on the CPU.

    It reads one window at a time, so nothing is padded, and the scales of int8 do not depend on other questions.
    """

    def __init__(self, file: Path, threads: int | None = None) -> None:
        runtime, allowed = import_runtime(), os.environ.get("OMP_NUM_THREADS", "")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads or (int(allowed) if allowed.isdecimal() else 0)
        options.log_severity_level = ERRORS_ONLY
        self._session = runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]

    def run(self, batch: Mapping[str, Array]) -> list[Array]:
        """Returns the graph's outputs for one batch."""
        return self._session.run(None, graph_inputs({name: batch[name] for name in self._inputs}))

    def spans(self, windows: Windows, max_answer_words: int, kept: int, advance: Advance) -> NBestSpans:
        """Runs a solver, and returns each question's `kept` best spans."""
        starts, ends = np.zeros((2, len(windows.question), kept), np.int32)
        scores, no_answer = np.full(starts.shape, -np.inf, np.float32), np.empty(len(starts), np.float32)
        for at, (window, (start, end)) in enumerate(self._each(windows, advance)):
            first, last, best = _best_spans(start, end, window, max_answer_words, kept)
            slots = at, slice(len(best))
            starts[slots], ends[slots], scores[slots] = window["start"][first], window["end"][last], best
            no_answer[at] = start[0] + end[0]
        return merge_windows(windows.question, starts, ends, scores, no_answer)

    def log_odds(self, windows: Windows, advance: Advance) -> Scores:
        """Runs a classifier, and returns each question's log-odds of an answer."""
        return highest_by_question(windows.question, np.array([each for _, (each,) in self._each(windows, advance)]))

    def _each(self, windows: Windows, advance: Advance) -> Iterator[tuple[dict[str, Array], list[Array]]]:
        for at in range(len(windows.question)):
            batch = windows.gather(np.array([at]))
            yield {name: each[0] for name, each in batch.items()}, [each[0] for each in self.run(batch)]
            advance(1 / len(windows.question))


def _best_spans(
    start: Array, end: Array, window: Mapping[str, Array], max_answer_words: int, kept: int
) -> tuple[Array, Array, Array]:
    """Returns the first token, last token and score of one window's best spans, in no order.

    It does in numpy what `best_spans` does in torch.
    """
    inside = np.flatnonzero(window["in_context"])
    word = window["word_number"][inside].astype(np.int64)
    first, last = np.nonzero((inside[:, None] <= inside) & (word < word[:, None] + max_answer_words))
    first, last = inside[first], inside[last]
    scores = start[first] + end[last]
    best = np.argpartition(-scores, kept)[:kept] if len(scores) > kept else slice(None)
    return first[best], last[best], scores[best]
