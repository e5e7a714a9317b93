"""The report's section on the winner's wrong answers, which it sorts by kind and shows in their context."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from pipeline.report.results import DevAnswers
from trainables.datasets.examples import UNPLACED, Question
from trainables.scoring.metrics import NEVER, Outcome

TITLES = {
    "exact": "Exactly right",
    "silent": "Rightly abstained",
    "partial": "Partly right",
    "elsewhere": "Wrong span",
    "missed": "Abstained, though there is an answer",
    "invented": "Answered, though there is none",
}
WRONG = ("invented", "missed", "elsewhere", "partial")
EXAMPLES_A_KIND = 6
SURROUNDINGS = 170
"""How many characters are shown on each side of a span."""


class Piece(NamedTuple):
    """A stretch of a context that is highlighted in one way throughout."""

    text: str
    marks: str = ""
    """The CSS classes of the spans that the piece lies in."""


@dataclass(frozen=True)
class Example:
    """One wrong answer, with its question and an excerpt of its context."""

    question: Question
    outcome: Outcome
    span: str
    """What the model answered, or would have if it had not abstained."""
    confidence: float | None
    excerpt: Sequence[Piece]


@dataclass(frozen=True)
class Kind:
    """One kind of right or wrong answer, with how many dev questions got it."""

    name: str
    title: str
    count: int
    share: float
    examples: Sequence[Example]


def kinds_of_answer(answers: DevAnswers) -> list[Kind]:
    """Sorts every dev question into one kind of answer, and picks examples of the wrong kinds."""
    members: dict[str, list[int]] = {name: [] for name in TITLES}
    for index, outcome in enumerate(answers.outcomes):
        members[_kind(outcome)].append(index)
    return [
        Kind(name, TITLES[name], len(indices), len(indices) / len(answers.outcomes), _examples(answers, name, indices))
        for name, indices in members.items()
        if indices
    ]


def excerpt(context: str, spans: Mapping[str, tuple[int, int]]) -> list[Piece]:
    """Returns the text around the named spans, cut into pieces wherever a span begins or ends."""
    ends = sorted({end for span in spans.values() for end in span})
    pieces: list[Piece] = []
    for start, end in pairwise([0, *ends, len(context)]):
        marks = " ".join(name for name, (first, last) in spans.items() if first <= start and end <= last)
        if text := context[start:end]:
            pieces += _shortened(text, marks, keep_head=start in ends or not ends, keep_tail=end in ends)
    return pieces


def _shortened(text: str, marks: str, keep_head: bool, keep_tail: bool) -> Iterator[Piece]:
    """Yields the text, or only its head and its tail around a gap if it is long."""
    if len(text) <= SURROUNDINGS * (keep_head + keep_tail + 0.5):
        yield Piece(text, marks)
        return
    head, tail = text[:SURROUNDINGS], text[-SURROUNDINGS:]
    # The text is cut at a space if there is one nearby.
    if keep_head:
        yield Piece(head[: head.rfind(" ") + 1] if " " in head[-25:] else head, marks)
    yield Piece("…", "gap")
    if keep_tail:
        yield Piece(tail[tail.find(" ") :] if " " in tail[:25] else tail, marks)


def _kind(outcome: Outcome) -> str:
    if outcome.em:
        return "exact" if outcome.answerable else "silent"
    if not outcome.answered:
        return "missed"
    if not outcome.answerable:
        return "invented"
    return "partial" if outcome.f1 else "elsewhere"


def _examples(answers: DevAnswers, kind: str, indices: Sequence[int]) -> list[Example]:
    """Picks the mistakes that the model was surest of, from different contexts where possible."""
    if kind not in WRONG:
        return []
    surest = sorted(indices, key=lambda index: answers.choices.confidence[index], reverse=kind != "missed")
    first_of_context = set({answers.split.questions[index].context: index for index in reversed(surest)}.values())
    chosen = set(sorted(surest, key=lambda index: index not in first_of_context)[:EXAMPLES_A_KIND])
    return [_example(answers, index) for index in surest if index in chosen]


def _example(answers: DevAnswers, index: int) -> Example:
    question, outcome = answers.split.questions[index], answers.outcomes[index]
    context, confidence = answers.split.contexts[question.context].text, float(answers.choices.confidence[index])
    start, end = int(answers.predictions.starts[index, 0]), int(answers.predictions.ends[index, 0])
    spans = {"given" if outcome.answered else "withheld": (start, end)} if end > start else {}
    if question.answers and question.start != UNPLACED:
        spans["accepted"] = (question.start, question.end)
    return Example(
        question=question,
        outcome=outcome,
        span=context[start:end],
        confidence=confidence if abs(confidence) < NEVER else None,
        excerpt=excerpt(context, spans),
    )
