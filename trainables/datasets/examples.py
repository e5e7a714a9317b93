"""Questions and their contexts, whatever file they came from."""

import random
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from trainables.core.text import GUESSED
from trainables.tokenization.config import Segmentation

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
    """What else the user should hear of its files: see `NOTES`."""
    documents: Mapping[Context, Collection[str]] = field(default_factory=dict, compare=False)
    """The documents that the files name for a context. They are known until the splits are stored."""
    marker: str | None = field(default=None, compare=False)
    """What the files write for no answer, such as CANNOTANSWER."""
    segmentation: Segmentation = field(default="unicode", compare=False)
    """The words that answers are scored by. The data of an older run keeps `basic`, so that its trials compare."""

    def select(self, questions: Iterable[Question]) -> "Split":
        """These questions, with only the contexts that they use."""
        renumbered: dict[int, int] = {}
        kept = [replace(q, context=renumbered.setdefault(q.context, len(renumbered))) for q in questions]
        repaired = self.repaired.intersection(q.id for q in kept)
        return replace(self, contexts=[self.contexts[index] for index in renumbered], questions=kept, repaired=repaired)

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


NOTES = {
    "shared_with_train": "warning: train has {:,} of these contexts too, so scores here may be too high",
    "shared_with_dev": "warning: dev has {:,} of these contexts too, so scores here may be too high",
    "one_article": "note: titles and documents join all contexts into one, so the splits were made by context",
    "by_document": "note: titles join all contexts into one, so the splits were made by document",
    "by_title": "note: documents join all contexts into one, so the splits were made by title or context",
    "code_page": f"warning: {GUESSED}",
    "placeholder_answers": "warning: answers such as N/A, taken as text: {:,}. For no answer, leave them empty",
    "empty_lists": (
        "warning: answers written as [], read as none although their context holds those brackets: {:,}. "
        'To mean the brackets, give their offset, or write ["[]"]'
    ),
    "skipped_rows": "note: rows skipped, above the header or repeating it: {:,}",
    "unasked_contexts": "note: contexts skipped, as they have no question: {:,}",
    "renamed_ids": "note: ids renamed to ID/DOCUMENT_ID, as other documents use them too: {:,}",
    "marked_unanswerable": "note: questions with no answer, as theirs is the marker that ends the contexts: {:,}",
    "answers_at_the_end": (
        "warning: answers that are the words with which every context ends, taken as text: {:,}. "
        "If those mean no answer, leave the answers empty"
    ),
    "first_of_several": (
        "note: answers that have no offset and occur more than once, placed at the first: {:,}. "
        "If the file has offsets, name them with --column answer_start=NAME"
    ),
    "offsets_in_words": "note: offsets converted, as the file counts in words: {:,}",
    "offsets_in_utf16": "note: offsets converted, as the file counts in UTF-16 units: {:,}",
    "offsets_in_bytes": "note: offsets converted, as the file counts in bytes: {:,}",
    "offsets_without_cr": "note: offsets converted, as the file does not count carriage returns: {:,}",
    "offsets_with_cr": "note: offsets converted, as the file counts a line break as two characters: {:,}",
    "unannotated_tasks": "note: tasks skipped, as nobody has annotated them: {:,}",
    "unmarked_answers": (
        "warning: tasks that were imported with an answer, and have none as no annotator marked it: {:,}. "
        "To keep those answers, name the file that was imported"
    ),
    "disputed_answers": "note: answers kept that another annotator did not find: {:,}",
    "retrieved_passages": "note: passages that each became a question, unanswerable if they lack the answer: {:,}",
    "questions_without_passage": "note: questions skipped, as they have no passage: {:,}",
    "joined_sheets": "note: sheets read as one table: {:,}",
    "hidden_sheets": "note: sheets skipped, as they are hidden: {:,}",
    "error_cells": (
        "warning: cells with an error such as #NAME?, read as empty: {:,}. "
        "An empty answer means none, so correct them, and format answers as text"
    ),
    "skipped_sheets": "note: sheets skipped, as they have no context and question columns: {:,}",
}


def describe_notes(counts: Mapping[str, int]) -> list[str]:
    notes = [wording.format(counts[name]) for name, wording in NOTES.items() if counts.get(name)]
    if counts["questions"] == counts["unanswerable"]:
        notes.append("warning: no question here has an answer. If the answers are withheld, scores here mean nothing")
    return notes
