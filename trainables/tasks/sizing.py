"""Estimates how quickly a reader trains, and caps the questions that are scored at a rung."""

import math
from collections.abc import Sequence
from pathlib import Path

from trainables.core.reports import Throughput
from trainables.datasets.examples import Split
from trainables.models.config import count_frozen
from trainables.models.pretrained import count_own_layers
from trainables.tasks.config import SpanTrainingConfig
from trainables.training.config import TRAINING_COST

PARALLEL_EXPONENT = 0.8
"""n threads are about n to this power times as fast as one."""
WORDS_PER_WINDOW = 200


def tokens_trained_a_second(reader: Path, measured: Throughput, frozen_layers: int | None, cpus: int) -> float:
    """Estimates how quickly a reader trains on these cores, from how quickly it was scored."""
    threads = (cpus / measured.threads) ** PARALLEL_EXPONENT if measured.threads else 1.0
    layers = count_own_layers(reader)
    frozen_share = count_frozen(frozen_layers, layers) / layers if layers else 0.0
    return measured.tokens_per_second * threads / (TRAINING_COST - (TRAINING_COST - 1) * frozen_share)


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
