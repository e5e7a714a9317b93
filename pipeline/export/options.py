"""The options of an export, which the command line and the Python API share."""

import math
from dataclasses import dataclass
from numbers import Real

from trainables.core.errors import InputError


@dataclass(frozen=True)
class ExportOptions:
    """How a model is chosen, converted and packaged for export. A value out of range raises an `InputError`."""

    onnx: bool = False
    """Whether to convert the model to ONNX, which answers without torch."""
    int8: bool = False
    """Whether to quantize the weights to int8. This implies `onnx`."""
    precision: float | None = None
    """The share of its answers on dev that must be right. The model abstains more to reach it."""
    max_latency: float | None = None
    """The most milliseconds that a question may take. The best trial within this limit is exported."""
    mlflow: bool = False
    """Whether to make the folder an MLflow model too."""

    def __post_init__(self) -> None:
        if not _is_none_or_between(self.precision, 0, 1):
            raise InputError(f"the precision is {self.precision!r}. Give a share above 0 and below 1, such as 0.9.")
        if not _is_none_or_between(self.max_latency, 0, math.inf):
            raise InputError(f"the latency is {self.max_latency!r}. Give milliseconds above 0, such as 50.")

    @property
    def converts(self) -> bool:
        """Whether the model is converted to ONNX, with or without int8 weights."""
        return self.onnx or self.int8


def _is_none_or_between(value: object, low: float, high: float) -> bool:
    return value is None or (isinstance(value, Real) and low < float(value) < high)


DEFAULT_EXPORT = ExportOptions()
