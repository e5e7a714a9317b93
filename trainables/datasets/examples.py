"""Defines questions, contexts and splits, which are the same whatever file they came from."""

import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trainables.core.files import GUESSED
from trainables.tokenization.config import Segmentation

UNPLACED = -1
"""The `start` and `end` of a question that has no answer span in its context."""


@dataclass(frozen=True, slots=True)
class Context:
    """A passage that questions are asked of. Contexts with the same `article` stay in one split."""

    article: str
    text: str


@dataclass(frozen=True, slots=True)
class Question:
    """A question with its accepted answers. The order of the fields is stored, and must not change."""

    id: str
    text: str
    context: int
    """The index of the question's context in `Split.contexts`."""
    answers: tuple[str, ...] = ()
    """Every accepted answer. An unanswerable question has none."""
    start: int = UNPLACED
    """The first character of the answer to train on, or `UNPLACED` if no answer was found in the context."""
    end: int = UNPLACED
    """The character after that answer's last, or `UNPLACED`."""

    @property
    def trainable(self) -> bool:
        """Whether the question has a label to train on: it is unanswerable, or its answer was found."""
        return not self.answers or self.start != UNPLACED


@dataclass(frozen=True, slots=True)
class Skipped:
    """A row of a file that gives no question, with the reason. The row is neither trained on nor scored."""

    place: str
    id: str
    cause: str


@dataclass(frozen=True)
class Split:
    """A set of questions with their contexts, such as train or dev, and what was learned while reading them."""

    contexts: list[Context]
    questions: list[Question]
    repaired: frozenset[str] = frozenset()
    """The ids of the questions whose answer was found at another offset or in another spelling than the file states."""
    notes: Mapping[str, int] = field(default_factory=dict, compare=False)
    """Counts of what the user should be told about the files, under the keys of `NOTES`."""
    documents: Mapping[Context, Collection[str]] = field(default_factory=dict, compare=False)
    """The documents that the files name for each context. They are not stored with the split."""
    marker: str | None = field(default=None, compare=False)
    """The text that the files write for no answer, such as CANNOTANSWER."""
    segmentation: Segmentation = field(default="unicode", compare=False)
    """The rules for the words that answers are scored by. An older run keeps `basic`, so that its trials compare."""
    skipped: Sequence[Skipped] = field(default=(), compare=False)
    """The rows of the files that gave no question. They are not stored with the split."""

    def select(self, questions: Iterable[Question]) -> "Split":
        """Returns a split of the given questions, with only the contexts that they use."""
        renumbered: dict[int, int] = {}
        kept = [replace(q, context=renumbered.setdefault(q.context, len(renumbered))) for q in questions]
        repaired = self.repaired.intersection(q.id for q in kept)
        return replace(self, contexts=[self.contexts[index] for index in renumbered], questions=kept, repaired=repaired)

    def joined(self, other: "Split") -> "Split":
        """Returns a split of these questions followed by the other's."""
        added = [replace(question, context=question.context + len(self.contexts)) for question in other.questions]
        return replace(self, contexts=[*self.contexts, *other.contexts], questions=[*self.questions, *added])

    def cut(self, size: int | None) -> "Split":
        """Returns a split of at most `size` questions, chosen at random but the same each time."""
        if size is None or size >= len(self.questions):
            return self
        return self.select(self.questions[index] for index in fixed_subset(len(self.questions), size))

    def counts(self) -> dict[str, int]:
        """Counts all questions and the unanswerable, repaired and left-out ones, and adds the counts in `notes`."""
        return {
            "questions": len(self.questions),
            "unanswerable": sum(not q.answers for q in self.questions),
            "repaired": len(self.repaired),
            "left_out": sum(not q.trainable for q in self.questions),
            **self.notes,
        }


def fixed_subset(total: int, size: int) -> list[int]:
    """Draws at most `size` sorted indices below `total`.

    Every trial gets the same ones, so that their scores compare.
    """
    return sorted(random.Random(0).sample(range(total), min(size, total)))


NOTES = {
    "repeats": "note: questions left out here, as another split asks them of the same context: {:,}",
    "same_as_test": "note: test holds the same questions as dev, so there is no test split",
    "shared_with_train": "note: contexts that train asks questions of too: {:,}. Scores on new texts may be lower",
    "shared_with_dev": "note: contexts that dev asks questions of too: {:,}",
    "one_article": "note: titles and documents join all contexts into one, so the splits were made by context",
    "by_document": "note: titles join all contexts into one, so the splits were made by document",
    "by_title": "note: documents join all contexts into one, so the splits were made by title or context",
    "code_page": f"warning: {GUESSED}",
    "no_answer_words": "note: answers that are '{word}', read as no answer: {:,}",
    "doubtful_answers": (
        "warning: questions skipped, as their answer '{word}' may mean no answer or that text of their context: {:,}. "
        "For no answer, leave it empty. For the text, give its answer_start"
    ),
    "yes_or_no": "note: yes or no questions, which no span answers, left out of training: {:,}",
    "incomplete_rows": "warning: rows skipped, as they lack a context or a question: {:,}. Fill those in",
    "rows_with_errors": "warning: rows skipped, as a cell holds an error such as #N/A: {:,}. Correct those cells",
    "unsaved_formulas": (
        "warning: rows skipped, as a formula has no saved value: {:,}. Open the workbook and save it again"
    ),
    "filled_contexts": "note: rows with no context, given the one above, where their answers stand: {:,}",
    "skipped_rows": "note: rows skipped, above the header or repeating it: {:,}",
    "unasked_contexts": "note: contexts skipped, as they have no question: {:,}",
    "repeated_ids": "note: ids renamed to ID/DOCUMENT or ID/2, as an earlier question has them: {:,}",
    "joined_rows": "note: rows or annotations joined to an earlier one of the same question: {:,}",
    "marked_unanswerable": "note: questions with no answer, as theirs is the marker that ends the contexts: {:,}",
    "answers_at_the_end": (
        "warning: answers that are the words with which every context ends, taken as text: {:,}. "
        "If those mean no answer, leave the answers empty"
    ),
    "one_of_several": (
        "note: answers that have no offset and occur more than once, placed by the question's words: {:,}. "
        "If the file has offsets, name them with --column answer_start=NAME"
    ),
    "offsets_in_words": "note: offsets converted, as the file counts in words: {:,}",
    "offsets_in_utf16": "note: offsets converted, as the file counts in UTF-16 units: {:,}",
    "offsets_in_bytes": "note: offsets converted, as the file counts in bytes: {:,}",
    "offsets_without_cr": "note: offsets converted, as the file does not count carriage returns: {:,}",
    "offsets_with_cr": "note: offsets converted, as the file counts a line break as two characters: {:,}",
    "offsets_in_document": "note: offsets converted, as the contexts were cut to 300 characters on each side: {:,}",
    "unannotated_tasks": "note: tasks skipped, as nobody has annotated them: {:,}",
    "rejected_tasks": "note: tasks skipped, as their annotators rejected, ignored or discarded them: {:,}",
    "unmarked_tasks": (
        "warning: tasks skipped, as they were imported with an answer and no annotator marked one: {:,}. "
        "To keep those answers, name their field with --column answer=NAME"
    ),
    "disputed_answers": "note: questions that some annotators answered and others did not: {:,}",
    "retrieved_passages": "note: passages that each became a question, unanswerable if they lack the answer: {:,}",
    "questions_without_passage": "note: questions skipped, as they have no passage: {:,}",
    "joined_sheets": "note: sheets read as one table: {:,}",
    "hidden_sheets": "note: sheets skipped, as they are hidden: {:,}",
    "skipped_sheets": "note: sheets skipped, as they have no context and question columns: {:,}",
}
"""The message for each key of `Split.notes`. A key may end with a colon and the word that the note is about."""


def describe_note(key: str, count: int) -> str:
    """Returns the message for one key of `Split.notes` and its count."""
    name, _, word = key.partition(":")
    return NOTES[name].format(count, word=word)


def describe_notes(counts: Mapping[str, int]) -> list[str]:
    """Returns the messages for a split's counts in the order of `NOTES`, and warns if no question has an answer."""
    keys = (key for name in NOTES for key in counts if key.partition(":")[0] == name and counts[key])
    notes = [describe_note(key, counts[key]) for key in keys]
    if counts["questions"] == counts["unanswerable"]:
        notes.append(
            "warning: no question here has an answer. If the answers are withheld, scores here mean nothing. "
            "If they are in another field, name it with --column answer=NAME"
        )
    return notes
