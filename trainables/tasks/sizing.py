"""How long a trial and its rungs should be, given the data and the time."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_corpus
from trainables.batching.windows import Windows
from trainables.core.formats import CACHE_FORMAT
from trainables.core.stage import PhaseFacts, TrialFolder
from trainables.core.storage import read_record, write_record
from trainables.datasets.examples import Split
from trainables.tasks.config import SpanTrainingConfig

SPEED_RECORD = "speed.json"
TRAINING_COST = 3.0
"""Of a token that is trained on, in tokens that are only scored: the backward pass costs two forward ones."""
PARALLEL_EXPONENT = 0.8
"""n threads are about n to this power times as fast as one."""
WORDS_PER_WINDOW = 200


@contextmanager
def recording_speed(folder: TrialFolder, windows: Windows, is_gpu: bool) -> Iterator[None]:
    """Records how quickly these windows were scored, beside the model, whose content must not depend on a timing."""
    import torch

    began = time.perf_counter()
    yield
    speed = float(windows.lengths.sum()) / (time.perf_counter() - began)
    threads = None if is_gpu else torch.get_num_threads()
    write_record(folder.path / SPEED_RECORD, CACHE_FORMAT, {"tokens_per_second": speed, "threads": threads})


def examples_that_fit(config: SpanTrainingConfig, time_share: float, facts: PhaseFacts, reader: Path) -> int:
    """Caps `examples` at `max_epochs` over the training windows, and at what a trial can do in its share of time."""
    corpus = load_corpus(reader, facts.dataset, facts.cache)
    windows = Windows.for_training(corpus.train, config.part(WindowConfig), 0, config.empty_windows)
    examples = min(config.examples, round(config.max_epochs * len(windows.question)))
    record = reader.parent / SPEED_RECORD
    if facts.seconds is None or not record.exists():
        return max(1, examples)
    measured = read_record(record, CACHE_FORMAT)
    speed = measured["tokens_per_second"]
    if measured["threads"]:
        speed *= (facts.cpus / measured["threads"]) ** PARALLEL_EXPONENT
    in_time = time_share * facts.seconds * speed / (TRAINING_COST * windows.lengths.mean())
    return max(1, min(examples, config.batch_size * math.ceil(in_time / config.batch_size)))


def rung_questions(config: SpanTrainingConfig, rungs: Sequence[int], dev: Split) -> int:
    """Caps `rung_questions`, so that scoring them costs less than the training before the first rung.

    Windows are estimated from words, as all trials must score the same questions whatever their tokenizers.
    """
    if not (config.cheap_rungs and rungs):
        return config.rung_questions
    words = [len(context.text.split()) for context in dev.contexts]
    windows = sum(max(1.0, words[question.context] / WORDS_PER_WINDOW) for question in dev.questions)
    each = min(windows / len(dev.questions), config.passages or math.inf)
    return max(1, min(config.rung_questions, math.floor(TRAINING_COST * min(rungs) / each)))
