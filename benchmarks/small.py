"""Settings that keep the form of a model and its training, but make them so small that a CPU takes a second."""

from collections.abc import Container

QUESTIONS = 32
SETTINGS = {
    "examples": 16,
    "batch_size": 2,
    "probe_examples": 4,
    "probe_batch_size": 2,
    "block_length": 32,
    "layers": 1,
    "width": 32,
    "head_width": 16,
    "vocab_size": 400,
    "vector_width": 16,
}


def small_settings(known: Container[str]) -> dict[str, int]:
    """Returns those of the small settings whose names are in `known`."""
    return {key: value for key, value in SETTINGS.items() if key in known}
