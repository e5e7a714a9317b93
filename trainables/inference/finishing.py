"""Finishes a model once it is saved: fits its calibration, and measures what it costs to run."""

import statistics
import time
from pathlib import Path

from trainables.core.checksums import files_in
from trainables.core.stage import TrialContext
from trainables.core.storage import atomic_write
from trainables.datasets.examples import Split
from trainables.inference.answering import load_model
from trainables.models.config import ENSEMBLE, ModelRecord
from trainables.scoring.calibration import Calibration
from trainables.scoring.spans import NBestSpans, choose_decoding

TIMED_QUESTIONS = 9
TIMED_SECONDS = 1.0


def finish_model(model: Path, predictions: NBestSpans, dev: Split) -> dict[str, float]:
    """Calibrates the whole, saved model on its spans for dev, and returns its cost as metrics."""
    Calibration.fit(predictions, dev).write(model)
    return measure_cost(model, dev)


def score_as_saved(model: Path, spans: NBestSpans, dev: Split, trial: TrialContext) -> dict[str, float]:
    """Scores a saved model by its spans on dev, fits when and how it answers, and saves them as the trial's."""
    record = ModelRecord.read(model)
    if record.kind != ENSEMBLE and not (record.rule or {})["expected_f1"]:
        spans, expected_f1 = choose_decoding(spans, dev)
        record = record.with_rule(expected_f1=expected_f1)
    metrics = spans.metrics(dev)
    record.with_rule(threshold=metrics["threshold"]).write(model)
    Calibration.fit(spans, dev).write(model)
    with atomic_write(trial.folder.dev_spans) as draft:
        spans.save(draft, dev, trial.dataset.key)
    return metrics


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
