"""Questions and their contexts, whatever file they came from."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

UNPLACED = -1


@dataclass(frozen=True, slots=True)
class Context:
    article: str
    text: str


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    text: str
    context: int
    """Index into the split's contexts."""
    answers: tuple[str, ...] = ()
    """Every accepted answer; none if the question is unanswerable."""
    start: int = UNPLACED
    end: int = UNPLACED
    """The characters of the answer to train on, if one stands in the context."""

    @property
    def trainable(self) -> bool:
        return not self.answers or self.start != UNPLACED


@dataclass(frozen=True)
class Split:
    contexts: list[Context]
    questions: list[Question]
    repaired: frozenset[str] = frozenset()
    """Ids of the questions whose answer was not as stated, but was found elsewhere or with other spacing."""
    notes: Mapping[str, int] = field(default_factory=dict, compare=False)
    """What else the user should hear of its files: see `notes.NOTES`."""

    def select(self, questions: Iterable[Question]) -> "Split":
        """These questions, with only the contexts that they use."""
        renumbered: dict[int, int] = {}
        kept = [replace(q, context=renumbered.setdefault(q.context, len(renumbered))) for q in questions]
        repaired = self.repaired.intersection(q.id for q in kept)
        return Split([self.contexts[index] for index in renumbered], kept, repaired, self.notes)

    def cut(self, size: int | None) -> "Split":
        """A fixed random choice of at most `size` questions."""
        if size is None or size >= len(self.questions):
            return self
        return self.select(self.questions[index] for index in fixed_subset(len(self.questions), size))

    def counts(self) -> dict[str, int]:
        return {
            "questions": len(self.questions),
            "unanswerable": sum(not q.answers for q in self.questions),
            "repaired": len(self.repaired),
            "left_out": sum(not q.trainable for q in self.questions),
            **self.notes,
        }


def fixed_subset(total: int, size: int) -> list[int]:
    """The same indices for every trial and seed, so that their scores can be compared."""
    return sorted(random.Random(0).sample(range(total), min(size, total)))
