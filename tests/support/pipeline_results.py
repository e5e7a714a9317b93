"""Compares results of the question answering pipeline."""

import pytest


def close(result):
    """The same answers and offsets, with any scores that differ only by rounding."""
    if isinstance(result, list):
        return [close(each) for each in result]
    return result | {"score": pytest.approx(result["score"], rel=1e-3)}
