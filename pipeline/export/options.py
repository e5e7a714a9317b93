"""What an export is asked for."""

import math
from dataclasses import dataclass
from numbers import Real

from trainables.core.errors import InputError


@dataclass(frozen=True)
class ExportOptions:
    onnx: bool = False
    int8: bool = False
    """Implies `onnx`."""
    precision: float | None = None
    max_latency: float | None = None
    """In milliseconds a question."""
    mlflow: bool = False
    """Makes the folder an MLflow model too."""

    def __post_init__(self) -> None:
        if not _is_none_or_between(self.precision, 0, 1):
            raise InputError(f"the precision is {self.precision!r}. Give a share above 0 and below 1, such as 0.9.")
        if not _is_none_or_between(self.max_latency, 0, math.inf):
            raise InputError(f"the latency is {self.max_latency!r}. Give milliseconds above 0, such as 50.")

    @property
    def converts(self) -> bool:
        return self.onnx or self.int8


def _is_none_or_between(value: object, low: float, high: float) -> bool:
    return value is None or (isinstance(value, Real) and low < float(value) < high)


AS_IT_IS = ExportOptions()
