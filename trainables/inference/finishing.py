"""Finishes a model once it is saved: fits its calibration, and measures what it costs to run."""

import statistics
import time
from pathlib import Path

from trainables.core.checksums import files_in
from trainables.datasets.examples import Split
from trainables.inference.answering import load_model
from trainables.scoring.calibration import Calibration
from trainables.scoring.spans import NBestSpans

TIMED_QUESTIONS = 9
TIMED_SECONDS = 1.0


def finish_model(model: Path, predictions: NBestSpans, dev: Split) -> dict[str, float]:
    """Calibrates the whole, saved model on its spans for dev, and returns its cost as metrics."""
    Calibration.fit(predictions, dev).write(model)
    return measure_cost(model, dev)


def measure_cost(model: Path, dev: Split, threads: int | None = None) -> dict[str, float]:
    """Measures a saved model's size and latency, on this many `threads` if it is in ONNX.

    The latency is the median time for one question alone, over those whose contexts are of the median length.
    """
    lengths = [len(dev.contexts[question.context].text) for question in dev.questions]
    usual = statistics.median(lengths)
    timed = sorted(range(len(lengths)), key=lambda at: abs(lengths[at] - usual))[:TIMED_QUESTIONS]
    loaded, seconds = load_model(model, threads), list[float]()
    for at in (timed[0], *timed):  # the first call only warms up
        asked, began, used = dev.select([dev.questions[at]]), time.perf_counter(), time.process_time()
        loaded.predict(asked)
        # CPU time is the smaller where this process had to wait for a core, which is not the model's cost.
        seconds.append(min(time.perf_counter() - began, time.process_time() - used))
        if sum(seconds[1:]) > TIMED_SECONDS:
            break
    return {"megabytes": megabytes(model), "latency_ms": 1000 * statistics.median(seconds[1:])}


def megabytes(model: Path) -> float:
    """Returns the size of all of a model's files."""
    return sum(file.stat().st_size for file in files_in(model).values()) / 1e6
