"""A model that is loaded once, and then asked. torch is imported only once a folder has passed its checks."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from trainables.core.errors import InputError
from trainables.core.files import user_path
from trainables.core.limits import check_context_length
from trainables.datasets.examples import Context, Question, Split
from trainables.inference.manifest import REMEDY, check_model

QUESTIONS_AT_ONCE = 50_000
"""Bounds memory. High, so that a dev split gets the very batches, and so the rounding, that its trial gave it."""
LONE_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Prediction:
    answer: str
    """Always `context[start:end]`. Empty, with both offsets 0, where the model finds no answer."""
    start: int
    end: int
    confidence: float
    """From 0 to 1: how sure the model is of this answer, or that there is none."""


class Answerer:
    """The model in a folder that `spantune export` wrote. It uses a GPU if there is one."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        path = user_path(os.fspath(folder))
        check_model(path)

        import torch

        from trainables.inference.answering import load_model, threshold_of

        try:
            with torch.random.fork_rng(devices=[]):  # building a model must not move the caller's random stream
                self._model, self._threshold = load_model(path), float(threshold_of(path))
        except (InputError, ImportError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # safetensors, tokenizers and transformers raise all kinds
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise InputError(f"{path}: the model is damaged ({cause}). {REMEDY}") from error

    def answer(self, question: str, context: str) -> Prediction:
        return self.answer_many([(question, context)], progress=False)[0]

    def answer_many(self, pairs: Iterable[tuple[str, str]], *, progress: bool = True) -> list[Prediction]:
        """One prediction for each (question, context), in their order. `progress` goes to standard error."""
        from trainables.inference.progress import showing_progress

        asked = [_checked(pair, index) for index, pair in enumerate(pairs)]
        found: list[Prediction] = []
        with showing_progress(len(asked)) if progress and asked else nullcontext(lambda _: None) as advance:
            for first in range(0, len(asked), QUESTIONS_AT_ONCE):
                found += self._answer_part(asked[first : first + QUESTIONS_AT_ONCE], len(asked), advance)
        return found

    def _answer_part(
        self, pairs: Sequence[tuple[str, str]], total: int, advance: Callable[[float], None]
    ) -> list[Prediction]:
        from trainables.inference.confidence import Confidence

        found = self._model.answer(_as_split(pairs), lambda share: advance(share * len(pairs) / total)).predictions
        is_answered = found.confidence > self._threshold
        starts, ends = ((side[:, 0] * is_answered).tolist() for side in (found.starts, found.ends))
        rows = zip(pairs, starts, ends, Confidence(self._threshold).decide(found)[1].tolist(), strict=True)
        return [Prediction(context[start:end], start, end, confidence) for (_, context), start, end, confidence in rows]


def _checked(pair: object, index: int) -> tuple[str, str]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"pair {index} is {pair!r:.60}. Give a list of (question, context) pairs.")
    for name, text in zip(("question", "context"), pair, strict=True):
        if not isinstance(text, str):
            raise InputError(f"the {name} of pair {index} is {text!r:.60}. Give a string.")
    check_context_length(pair[1], f"pair {index}")
    question = " ".join(pair[0].split())  # as the questions were that it learned from
    if not question:
        raise InputError(f"the question of pair {index} is empty. Fill it in, or remove the pair.")
    return question, pair[1]


def _as_split(pairs: Sequence[tuple[str, str]]) -> Split:
    """A context that many questions share is tokenized once."""
    contexts: dict[str, int] = {}
    questions = [
        Question(str(index), _encodable(question), contexts.setdefault(context, len(contexts)))
        for index, (question, context) in enumerate(pairs)
    ]
    return Split([Context("", _encodable(text)) for text in contexts], questions)


def _encodable(text: str) -> str:
    """Of the same length, so that offsets hold for the caller's text."""
    return LONE_SURROGATE.sub("\ufffd", text)
