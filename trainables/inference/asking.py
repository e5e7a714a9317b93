"""What a caller gives an `Answerer`, checked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Literal

from trainables.core.errors import InputError
from trainables.core.limits import check_context_length
from trainables.datasets.examples import Context, Question, Split

Documents = str | Sequence[str] | Mapping[str, str]
Passages = int | Literal["all"] | None

MOST_ANSWERS = 100
LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def checked_pair(pair: object, index: int) -> tuple[str, str]:
    question, context = checked_question(pair, index, "context")
    if not isinstance(context, str):
        raise InputError(f"the context of pair {index} is {context!r:.60}. Give a string.")
    check_context_length(context, f"pair {index}")
    return question, context


def checked_question(pair: object, index: int, second: str) -> tuple[str, object]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"pair {index} is {pair!r:.60}. Give a list of (question, {second}) pairs.")
    if not isinstance(pair[0], str):
        raise InputError(f"the question of pair {index} is {pair[0]!r:.60}. Give a string.")
    question = " ".join(pair[0].split())  # as the questions were that it learned from
    if not question:
        raise InputError(f"the question of pair {index} is empty. Fill it in, or remove the pair.")
    return question, pair[1]


def checked_documents(documents: object) -> dict[str | int, str]:
    """By name, or by place in their list."""
    if isinstance(documents, str):
        documents = [documents]
    if not isinstance(documents, Iterable) or isinstance(documents, bytes):
        raise InputError(f"the documents are {documents!r:.60}. Give a text, a list of texts, or texts by name.")
    named = dict(documents.items() if hasattr(documents, "items") else enumerate(documents))
    for name, text in named.items():
        if not isinstance(text, str):
            raise InputError(f"document {name!r:.60} is {text!r:.60}. Give its text as a string.")
        check_context_length(text, f"document {name!r:.60}")
    return named


def check_options(threshold: object, passages: object, top_k: object = 1) -> None:
    def is_count(value: object) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1

    if threshold is not None and not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise InputError(f"threshold is {threshold!r:.60}. Give a confidence from 0 to 1.")
    if passages not in (None, "all") and not is_count(passages):
        raise InputError(f"passages is {passages!r:.60}. Give a whole number of at least 1, or 'all'.")
    if not is_count(top_k) or top_k not in range(MOST_ANSWERS + 1):
        raise InputError(f"top_k is {top_k!r:.60}. Give a whole number from 1 to {MOST_ANSWERS}.")


def as_split(pairs: Sequence[tuple[str, str]]) -> Split:
    """A context that many questions share is tokenized once."""
    contexts: dict[str, int] = {}
    questions = [
        Question(str(index), encodable(question), contexts.setdefault(context, len(contexts)))
        for index, (question, context) in enumerate(pairs)
    ]
    return Split([Context("", encodable(text)) for text in contexts], questions)


def encodable(text: str) -> str:
    """Of the same length, so that offsets hold for the caller's text."""
    return LONE_SURROGATE.sub("\ufffd", text)
