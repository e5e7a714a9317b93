"""A model that is loaded once, then asked. Large libraries are imported only once a folder has passed its checks."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING

from trainables.core.errors import InputError, is_out_of_memory
from trainables.inference.asking import (
    Documents,
    Passages,
    check_options,
    checked_documents,
    checked_pair,
    checked_question,
)
from trainables.inference.locating import find_model
from trainables.inference.manifest import REMEDY
from trainables.inference.progress import showing_progress

if TYPE_CHECKING:
    from trainables.scoring.predictions import Predictions


@dataclass(frozen=True)
class Prediction:
    answer: str
    """Always `context[start:end]`. Empty, with both offsets 0, where the model finds no answer."""
    start: int
    end: int
    confidence: float
    """From 0 to 1: how sure the model is of this answer, or that there is none."""


@dataclass(frozen=True)
class Source:
    """One place where an answer stands."""

    document: str | int
    start: int
    end: int


@dataclass(frozen=True)
class Answer:
    answer: str
    """Always the document's characters from `start` to `end`, and never empty."""
    start: int
    end: int
    confidence: float
    document: str | int
    """Its name, or its place in the list."""
    sources: tuple[Source, ...] = field(default=(), compare=False)
    """This place, and then one in each other document that gives the same answer."""


class Answerer:
    """An export, `hf:OWNER/NAME` or a `transformers` folder. It uses a GPU if there is one, unless it is in ONNX.

    In each method, `threshold` is the least confidence at which to answer, in place of the model's own rule.
    `passages` is how many of the best passages to read, or "all".
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        path = find_model(folder)

        from trainables.inference.confidence import Confidence
        from trainables.inference.documents import DocumentReader

        try:
            self._reader, self._confidence = DocumentReader(path), Confidence.of(path)
        except (InputError, ImportError):
            raise
        except Exception as error:  # safetensors, tokenizers and transformers raise all kinds
            if is_out_of_memory(error):
                raise
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise InputError(f"{path}: the model is damaged ({cause}). {REMEDY}") from error

    def answer(
        self, question: str, context: str, *, threshold: float | None = None, passages: Passages = None
    ) -> Prediction:
        """The best answer in the context, or none."""
        return self.answer_many([(question, context)], progress=False, threshold=threshold, passages=passages)[0]

    def answer_many(
        self,
        pairs: Iterable[tuple[str, str]],
        *,
        progress: bool = True,
        threshold: float | None = None,
        passages: Passages = None,
    ) -> list[Prediction]:
        """One prediction for each (question, context), in their order. `progress` goes to standard error."""
        return answer_with_scores(self, pairs, progress, threshold, passages)[0]

    def ask(
        self,
        question: str,
        documents: Documents,
        *,
        top_k: int = 3,
        threshold: float | None = None,
        passages: Passages = None,
    ) -> list[Answer]:
        """Up to `top_k` distinct answers, the best first, from a text, a list of texts, or texts by name."""
        asked = [(question, documents)]
        return self.ask_many(asked, progress=False, top_k=top_k, threshold=threshold, passages=passages)[0]

    def ask_many(
        self,
        pairs: Iterable[tuple[str, Documents]],
        *,
        progress: bool = True,
        top_k: int = 3,
        threshold: float | None = None,
        passages: Passages = None,
    ) -> list[list[Answer]]:
        """The answers for each (question, documents), in their order."""
        from trainables.scoring.predictions import SPANS_KEPT

        check_options(threshold, passages, top_k)
        asked = [checked_question(pair, index, "documents") for index, pair in enumerate(pairs)]
        named = {key: checked_documents(each) for key, each in {id(each): each for _, each in asked}.items()}
        names = {key: tuple(each) for key, each in named.items()}
        texts = {key: tuple(each.values()) for key, each in named.items()}
        results = []
        with showing_progress(len(asked), progress) as advance:
            pools = self._reader.pools([(text, texts[id(each)]) for text, each in asked], top_k, passages, advance)
            for (_, documents), (found, spans) in zip(asked, pools, strict=True):
                chances = self._confidence.in_spans(found)[0, SPANS_KEPT:].tolist()
                accepted = self._confidence.accepts(found, threshold)[0, SPANS_KEPT:]
                name, text = names[id(documents)], texts[id(documents)]
                answers = []
                for places, chance in compress(zip(spans, chances, strict=True), accepted):
                    (at, start, end, _), *others = places
                    agreeing = [each for each in others if each.log_odds > self._confidence.threshold]
                    sources = tuple(
                        Source(name[each.document], each.start, each.end) for each in (places[0], *agreeing)
                    )
                    answers.append(Answer(text[at][start:end], start, end, chance, name[at], sources))
                results.append(answers)
        return results


def answer_with_scores(
    answerer: Answerer, pairs: Iterable[tuple[str, str]], progress: bool, threshold: float | None, passages: Passages
) -> tuple[list[Prediction], "Predictions"]:
    """What `answer_many` returns, and the raw scores behind it."""
    check_options(threshold, passages)
    asked = [checked_pair(pair, index) for index, pair in enumerate(pairs)]
    with showing_progress(len(asked), progress) as advance:
        found = answerer._reader.predictions(asked, passages, advance)
    rivals = answerer._confidence.rivals(found, [context for _, context in asked])
    is_answered, confidences = answerer._confidence.decide(rivals, threshold)
    starts, ends = ((side[:, 0] * is_answered).tolist() for side in (found.starts, found.ends))
    rows = zip(asked, starts, ends, confidences.tolist(), strict=True)
    return [Prediction(text[start:end], start, end, confidence) for (_, text), start, end, confidence in rows], found
