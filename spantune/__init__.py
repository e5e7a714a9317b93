"""Spantune's Python API. These names stay stable; see docs/reference/python.md."""

from spantune._shadowing import check_not_shadowed

# Answering needs only `trainables`, so a program with a `pipeline.py` of its own can still answer.
check_not_shadowed("trainables")

from spantune._pipeline import QuestionAnsweringPipeline, pipeline
from spantune._runs import Run, TrialResult, open_run, search
from trainables.core.errors import InputError
from trainables.inference.answerer import Answer, Answerer, Prediction, Source

__all__ = [
    "Answer",
    "Answerer",
    "InputError",
    "Prediction",
    "QuestionAnsweringPipeline",
    "Run",
    "Source",
    "TrialResult",
    "open_run",
    "pipeline",
    "search",
]
