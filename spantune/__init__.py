"""Answers questions with a model that `spantune export` wrote. These names stay stable; see docs/models.md."""

from spantune._answerer import Answerer, Prediction
from trainables.errors import InputError

__all__ = ["Answerer", "InputError", "Prediction"]
