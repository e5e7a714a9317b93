"""The Python API for answering: a model that is loaded once and then asked, and the checks of what it is given.

Large libraries are imported only once a model's folder has passed its checks.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress
from numbers import Integral, Real
from typing import TYPE_CHECKING, Literal, NamedTuple

from trainables.core.errors import InputError, is_out_of_memory
from trainables.core.files import check_context_length, user_path
from trainables.documents.reading import FORMATS
from trainables.inference.model_folders import REMEDY, find_model
from trainables.inference.progress import showing_progress

if TYPE_CHECKING:
    from trainables.inference.answering import LoadedEnsemble, Network
    from trainables.inference.documents import Collection, Retrieved, Span
    from trainables.scoring.spans import NBestSpans

Documents = str | Sequence[str] | Mapping[str, str] | os.PathLike[str]
Passages = int | Literal["all"] | None

MOST_ANSWERS = 100


@dataclass(frozen=True)
class Prediction:
    """The best answer in one context, as a frozen dataclass."""

    answer: str
    """The text `context[start:end]`. With no answer it is empty, and both offsets are 0."""
    start: int
    """An offset in Unicode characters."""
    end: int
    """An offset in Unicode characters."""
    confidence: float
    """The chance that the result is right, from 0 to 1. With no answer, it is the chance that there is none."""


@dataclass(frozen=True)
class Source:
    """One place that gives an answer."""

    document: str | int
    """As in `Answer`."""
    start: int
    """As in `Answer`."""
    end: int
    """As in `Answer`."""
    page: int | None = None
    """As in `Answer`."""


@dataclass(frozen=True)
class Answer:
    """One answer from documents, as a frozen dataclass."""

    answer: str
    """The document's text from `start` to `end`, which is never empty."""
    start: int
    """As in `Prediction`."""
    end: int
    """As in `Prediction`."""
    confidence: float
    """As in `Prediction`."""
    document: str | int
    """The document's name, or its index in the list."""
    sources: tuple[Source, ...] = field(default=(), compare=False)
    """A `Source` for this place, and then one for each other document with the same answer."""
    page: int | None = field(default=None, compare=False)
    """The page in a PDF, counted from 1, or None."""
    sentence: str = field(default="", compare=False)
    """The sentence or sentences around the answer."""


class Located(NamedTuple):
    """An answer with the passage in which the model found it."""

    answer: Answer
    passage: str
    """The passage, widened to whole sentences."""
    passage_start: int
    """The character of the document at which `passage` starts."""


class Answerer:
    """Loads a model once, and answers questions with it.

    It uses a GPU if there is one, unless the model is in ONNX. It raises `InputError` for a model that is missing,
    damaged or from a newer release, an empty question, or a text of over 1,000,000 characters.

    Args:
        folder: An export, a `transformers` folder or `hf:OWNER/NAME`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        path = find_model(folder)

        from trainables.inference.documents import INDEXES_KEPT, DocumentReader
        from trainables.inference.folder_index import FolderIndex
        from trainables.scoring.confidence import Confidence

        self._folder_index = lru_cache(INDEXES_KEPT)(FolderIndex)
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
        """Returns the best answer in one context, as a `Prediction`. An empty context gives the empty answer.

        Args:
            question, context: A question, and the text to answer it from.
            threshold: The least confidence at which to answer, from 0 to 1. The default is the model's own rule.
            passages: How many of the best passages to read, or "all". By default, a context of over 100,000 characters
                is read by its best 8.
        """
        return self.answer_many([(question, context)], progress=False, threshold=threshold, passages=passages)[0]

    def answer_many(
        self,
        pairs: Iterable[tuple[str, str]],
        *,
        progress: bool = True,
        threshold: float | None = None,
        passages: Passages = None,
    ) -> list[Prediction]:
        """Returns a `Prediction` for each pair, in order. It works in batches, so prefer it to a loop.

        Args:
            pairs: Tuples of a question and its context.
            progress: Whether to show progress on standard error.
            threshold, passages: As for `answer`.
        """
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
        """Returns a list of the distinct `Answer` objects in documents, the best first.

        Args:
            question, threshold: As for `answer`.
            documents: A text, a list of texts, a dict of texts by name, or the `pathlib.Path` of a folder or a file. A
                string never opens a file.
            top_k: The most answers to return, up to 100.
            passages: How many of the best passages to read, or "all". The default is 8.
        """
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
        """Returns what `ask` does for each pair, in order.

        Args:
            pairs: Tuples of a question and its documents.
            progress, top_k, threshold, passages: As for `answer_many` and `ask`.
        """
        check_options(threshold, passages, top_k)
        asked = [_checked_question(pair, index, "documents") for index, pair in enumerate(pairs)]
        keys = [each if isinstance(each, os.PathLike) else id(each) for _, each in asked]
        distinct = {key: each for key, (_, each) in zip(keys, asked, strict=True)}
        collections = {key: self._collection(each, progress) for key, each in distinct.items()}
        searched = [(question, collections[key]) for key, (question, _) in zip(keys, asked, strict=True)]
        found = locate_answers(self, searched, progress, top_k, threshold, passages)
        return [[each.answer for each in answers] for answers in found]

    def _collection(self, documents: object, progress: bool) -> "Collection":
        if not isinstance(documents, os.PathLike):
            return collection_of(self, _checked_documents(documents))
        index = self._folder_index(user_path(os.fspath(documents)))
        index.refresh(progress)
        return index


def model_of(answerer: Answerer) -> "Network | LoadedEnsemble":
    """Returns the loaded model, for code that decodes its scores in another way."""
    return answerer._reader.model


def collection_of(answerer: Answerer, named: Mapping[str | int, str]) -> "Collection":
    """Makes a collection of texts by name, for `locate_answers`."""
    return answerer._reader.collection(named)


def locate_answers(
    answerer: Answerer,
    pairs: Sequence[tuple[str, "Collection"]],
    progress: bool,
    top_k: int,
    threshold: float | None = None,
    passages: Passages = None,
) -> Iterator[list[Located]]:
    """Yields what `Answerer.ask_many` returns for each (question, collection), and each answer's passage."""
    from trainables.scoring.spans import SPANS_KEPT

    confidence = answerer._confidence
    asked = [(_checked_question(pair, index, "documents")[0], pair[1]) for index, pair in enumerate(pairs)]
    with showing_progress(len(asked), progress) as advance:
        for (found, spans), read in answerer._reader.pools(asked, top_k, passages, advance):
            chances = confidence.in_spans(found)[0, SPANS_KEPT:].tolist()
            accepted = compress(zip(spans, chances, strict=True), confidence.accepts(found, threshold)[0, SPANS_KEPT:])
            yield [
                _located([best, *(each for each in others if each.log_odds > confidence.threshold)], chance, read)
                for (best, *others), chance in accepted
            ]


def _located(places: list["Span"], confidence: float, read: "Retrieved") -> Located:
    """Describes one answer, given its best span and then its spans in the other documents that agree."""
    sources = tuple(
        Source(read.documents[at].name, start, end, read.documents[at].page_at(start)) for at, start, end, _ in places
    )
    at, start, end, _ = places[0]
    document = read.documents[at]
    sentence = document.text[slice(*document.whole_sentences(start, end))]
    answer = Answer(document.text[start:end], start, end, confidence, document.name, sources, sources[0].page, sentence)
    bounds = ((each.start, each.end) for each in read.passages if each.document == at)
    first, last = document.whole_sentences(*next((low, high) for low, high in bounds if low <= start and end <= high))
    return Located(answer, document.text[first:last], first)


def answer_with_scores(
    answerer: Answerer,
    pairs: Iterable[tuple[str, str]],
    progress: bool = True,
    threshold: float | None = None,
    passages: Passages = None,
) -> tuple[list[Prediction], "NBestSpans"]:
    """Returns what `Answerer.answer_many` does, and the raw spans behind it."""
    check_options(threshold, passages)
    asked = [_checked_pair(pair, index) for index, pair in enumerate(pairs)]
    with showing_progress(len(asked), progress) as advance:
        found = answerer._reader.predict(asked, passages, advance)
    is_answered, confidences = answerer._confidence.decide_in(found, [context for _, context in asked], threshold)
    starts, ends = ((side[:, 0] * is_answered).tolist() for side in (found.starts, found.ends))
    rows = zip(asked, starts, ends, confidences.tolist(), strict=True)
    return [Prediction(text[start:end], start, end, confidence) for (_, text), start, end, confidence in rows], found


def _checked_pair(pair: object, index: int) -> tuple[str, str]:
    question, context = _checked_question(pair, index, "context")
    if not isinstance(context, str):
        raise InputError(f"the context of pair {index} is {context!r:.60}. Give a string.")
    check_context_length(context, f"pair {index}")
    return question, context


def _checked_question(pair: object, index: int, second: str) -> tuple[str, object]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"pair {index} is {pair!r:.60}. Give a list of (question, {second}) pairs.")
    if not isinstance(pair[0], str):
        raise InputError(f"the question of pair {index} is {pair[0]!r:.60}. Give a string.")
    question = " ".join(pair[0].split())  # as the questions were that it learned from
    if not question:
        raise InputError(f"the question of pair {index} is empty. Fill it in, or remove the pair.")
    return question, pair[1]


def _checked_documents(documents: object) -> dict[str | int, str]:
    """Returns the documents by name, or by their place in the list."""
    if isinstance(documents, str):
        documents = [documents]
    if not isinstance(documents, Iterable) or isinstance(documents, bytes):
        raise InputError(
            f"the documents are {documents!r:.60}. Give a text, a list of texts, texts by name, or a folder's Path."
        )
    named = dict(documents.items() if hasattr(documents, "items") else enumerate(documents))
    for name, text in named.items():
        if not isinstance(text, str):
            raise InputError(f"document {name!r:.60} is {text!r:.60}. Give its text, or else its folder's Path alone.")
        check_context_length(text, f"document {name!r:.60}")
    # A string may come from a stranger, so it never opens a file. Nor are files' names searched as if they were text.
    if named and not hasattr(documents, "items") and all(map(_names_documents, named.values())):
        raise InputError(f"{named[0]!r} is a name on disk, and a string is text. Give the Path of a folder or a file.")
    return named


def _names_documents(text: str) -> bool:
    return (os.path.isfile if text.lower().endswith(tuple(FORMATS)) else os.path.isdir)(text)


def check_options(threshold: object, passages: object, top_k: object = 1) -> None:
    """Raises InputError unless these are valid options for the methods of `Answerer`."""

    def is_count(value: object) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1

    if threshold is not None and not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise InputError(f"threshold is {threshold!r:.60}. Give a confidence from 0 to 1.")
    if passages not in (None, "all") and not is_count(passages):
        raise InputError(f"passages is {passages!r:.60}. Give a whole number of at least 1, or 'all'.")
    if not is_count(top_k) or top_k not in range(MOST_ANSWERS + 1):
        raise InputError(f"top_k is {top_k!r:.60}. Give a whole number from 1 to {MOST_ANSWERS}.")
