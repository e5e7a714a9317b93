"""How a matrix product is rounded to int8: how its input is smoothed first, and what error is left."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from trainables.inference.onnx_backend import Array

ACTIVATION_STEPS = 255
"""The steps of int8 across all activations."""
WEIGHT_STEPS = 64
"""The steps from zero to a column's largest weight. With more, products would overflow on a CPU without VNNI."""

Key = TypeVar("Key")


@dataclass(frozen=True)
class Rounding:
    """What the inputs of one matrix of weights are like."""

    centre: Array
    scale: Array
    """What each channel of its input is divided by, and its weights multiplied by."""
    error: float = 0.0
    """How much quantising changes its output, relative to that output's spread."""

    @classmethod
    def neutral(cls, channels: int) -> "Rounding":
        """Returns the rounding that leaves an input as it is."""
        return cls(np.zeros(channels, np.float32), np.ones(channels, np.float32))

    @classmethod
    def measure(cls, ranges: Sequence[Array], values: Array, matrix: Array, by_token: bool) -> "Rounding":
        """Fits the smoothing to the `range_of` each window's inputs, and measures the error on one window's `values`.

        An input that is scaled `by_token` is not smoothed.
        """
        lowest, mean, highest = np.stack(ranges, axis=1)
        centre = mean.mean(axis=0)
        reach = np.maximum(highest.max(axis=0) - centre, centre - lowest.min(axis=0))
        # A few channels are far larger than the rest. As in SmoothQuant, the weights take half of that difference.
        scale = np.sqrt(np.maximum(reach / max(float(np.median(reach)), 1e-6), 1))
        if by_token:
            centre, scale = np.zeros_like(centre), np.ones_like(scale)
        return cls(centre, scale, _error((values - centre) / scale, matrix * scale[:, None], by_token))


def range_of(values: Array) -> Array:
    """Returns the least, the mean and the largest value of each channel of [tokens, channels]."""
    return np.stack([values.min(axis=0), values.mean(axis=0), values.max(axis=0)])


def least_sensitive(roundings: Mapping[Key, Rounding], share_in_fp32: float) -> dict[Key, Rounding]:
    """Returns the products to quantise, where this share of them, the most sensitive, is left in fp32."""
    by_error = sorted(roundings, key=lambda key: -roundings[key].error)
    return {key: roundings[key] for key in by_error[round(share_in_fp32 * len(by_error)) :]}


def _error(values: Array, matrix: Array, by_token: bool) -> float:
    def rounded(exact: Array, step: Array) -> Array:
        return np.round(exact / (step + 1e-12)) * step

    extent = np.ptp(values, axis=1, keepdims=True) if by_token else np.ptp(values)
    product = rounded(values, extent / ACTIVATION_STEPS) @ rounded(matrix, np.abs(matrix).max(axis=0) / WEIGHT_STEPS)
    exact = values @ matrix
    # The median keeps a few tokens with huge outputs from hiding the error of all others.
    return float(np.median((product - exact).std(axis=1) / (exact.std(axis=1) + 1e-12)))
