"""Runs a converted network with ONNX Runtime. Nothing here needs torch."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.batching.windows import Arrays, Windows
from trainables.inference.progress import Advance, no_progress
from trainables.scoring.spans import NBestSpans, Scores, highest_by_question, merge_windows

Array = NDArray[Any]
WindowOutputs = tuple[dict[str, Array], list[Array]]
"""The fields of one window, and what a network made of it."""
ERRORS_ONLY = 3
WAITING_FOR_A_THREAD = 32


def import_runtime() -> ModuleType:
    """Imports ONNX Runtime with its telemetry off. Call this before anything else that imports ONNX Runtime."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as it starts
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a program that had imported it already
    return onnxruntime


def graph_inputs(batch: Mapping[str, Array]) -> dict[str, Array]:
    """Returns the batch with whole numbers as int64, the only width for which every operator exists."""
    return {name: each.astype(np.int64) if each.dtype.kind in "iu" else each for name, each in batch.items()}


def _default_threads() -> int:
    """Returns the number of threads that this process is allowed, or 0 for one on each of the machine's cores."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    # Given 0, ONNX Runtime also pins threads to the cores that `taskset` has ruled out.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return allowed if allowed < (os.cpu_count() or 0) else 0


class OnnxBackend:
    """Runs an ONNX graph over windows on the CPU.

    It reads one window at a time, so nothing is padded, and the scales of int8 do not depend on other questions.
    The threads share each window, which answers one question soonest. `in_bulk`, each takes windows of its own, which
    answers many sooner.
    """

    def __init__(self, file: Path, threads: int | None = None, in_bulk: bool = False) -> None:
        runtime, threads = import_runtime(), threads or _default_threads()
        self._windows_at_once = (threads or os.cpu_count() or 1) if in_bulk else 1
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1 if in_bulk else threads
        options.log_severity_level = ERRORS_ONLY
        # Idle threads would otherwise keep their cores busy after each window, waiting for more work.
        options.add_session_config_entry("session.force_spinning_stop", "1")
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
            first, last, best = best_window_spans(start, end, window, max_answer_words, kept)
            slots = at, slice(len(best))
            starts[slots], ends[slots], scores[slots] = window["start"][first], window["end"][last], best
            no_answer[at] = start[0] + end[0]
        return merge_windows(windows.question, starts, ends, scores, no_answer)

    def log_odds(self, windows: Windows, advance: Advance) -> Scores:
        """Runs a classifier, and returns each question's log-odds of an answer."""
        return highest_by_question(windows.question, np.array([each for _, (each,) in self._each(windows, advance)]))

    def outputs(self, windows: Windows, batch_size: int | None = None) -> Iterator[WindowOutputs]:
        """Yields each window with the graph's outputs for it, in order. One at a time is within any `batch_size`."""
        return self._each(windows, no_progress)

    def _each(self, windows: Windows, advance: Advance) -> Iterator[WindowOutputs]:
        batches = (windows.gather(np.array([at])) for at in range(len(windows.question)))
        for batch, outputs in self._run_each(batches):
            yield {name: each[0] for name, each in batch.items()}, [each[0] for each in outputs]
            advance(1 / len(windows.question))

    def _run_each(self, batches: Iterator[Arrays]) -> Iterator[tuple[Arrays, list[Array]]]:
        if self._windows_at_once == 1:
            yield from ((batch, self.run(batch)) for batch in batches)
            return
        with ThreadPoolExecutor(self._windows_at_once) as pool:
            # Only a few wait at a time, which bounds the memory and the work that follows an interrupt.
            while some := list(islice(batches, WAITING_FOR_A_THREAD * self._windows_at_once)):
                yield from zip(some, pool.map(self.run, some), strict=True)


def best_window_spans(
    start: Array, end: Array, window: Mapping[str, Array], max_answer_words: int, kept: int
) -> tuple[Array, Array, Array]:
    """Returns the first token, last token and score of one window's best spans, in no order.

    It does in numpy what `best_spans` does in torch.
    """
    inside = np.flatnonzero(window["in_context"])
    word, start, end = window["word_number"][inside].astype(np.int64), start[inside], end[inside]
    # Words count up, so a span's last token lies between its first one and this limit.
    place, limit = np.arange(len(inside)), np.searchsorted(word, word + max_answer_words)
    best_end = np.maximum.reduceat(np.append(end, end[:1]), np.stack([place, limit], axis=1).ravel())[::2]
    # The best k spans begin at the k starts whose own best span is best, so only those are ranked.
    starts = _highest(start + best_end, kept)
    row, last = np.nonzero((starts[:, None] <= place) & (place < limit[starts, None]))
    scores = start[starts[row]] + end[last]
    best = _highest(scores, kept)
    return inside[starts[row[best]]], inside[last[best]], scores[best]


def _highest(scores: Array, count: int) -> Array:
    """Returns the places of the highest scores, in no order."""
    return np.argpartition(-scores, count)[:count] if len(scores) > count else np.arange(len(scores))
