"""Counts what tokens, focus and windows do to the answers that a model is trained on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from trainables.batching.config import WindowConfig
from trainables.batching.encoded import EncodedSplit
from trainables.batching.ranking import focused
from trainables.batching.windows import Windows
from trainables.core.wording import counted
from trainables.datasets.examples import UNPLACED, Split, fixed_subset
from trainables.tokenization.tokens import AnyTokenizer

WIDENS_ABOVE, WIDENS_UNTIL = 0.5, 0.2
"""A focus that loses more than the first share of the answers is widened until it loses at most the second."""
SAMPLE_QUESTIONS, SAMPLE_CHARACTERS = 5000, 1_500_000

# Each count's wording, the share above which it is a warning, and its remedy.
FINDINGS = {
    "widened_labels": (
        "widened to whole words",
        0.1,
        "Label whole words, or let our own models cut them with --set split=whitespace",
    ),
    "lost_to_focus": ("outside the focus, and not trained on", 0.25, "Raise focus_length, or set it to null"),
    "lost_to_windows": (
        "whole in no window, and so not learned",
        0.05,
        "Raise window_length or crop_length, or lower stride",
    ),
}


@dataclass(frozen=True)
class LabelAudit:
    """How many training answers there are, and how many are widened or lost on their way into windows."""

    train_answers: int
    widened_labels: int
    lost_to_focus: int
    lost_to_windows: int

    @classmethod
    def of(cls, data: EncodedSplit, config: WindowConfig) -> Self:
        """Counts the answers of this split under these window settings."""
        answers = _answers_in(data)
        in_focus = _answers_in(focused(data, config.focus_length)) if config.focus_length else answers
        in_windows = 0
        if in_focus:
            windows = Windows.for_training(data, config, seed=0)
            in_windows = len(np.unique(windows.question[windows.holds_answer]))
        return cls(answers, int(data.labels["widened"].sum()), answers - in_focus, in_focus - in_windows)

    @classmethod
    def from_metrics(cls, metrics: Mapping[str, float]) -> Self | None:
        """Reads the counts from a trial's metrics, which bear the fields' names. Returns None if it counted nothing."""
        names = [field.name for field in fields(cls)]
        return cls(*(round(metrics[name]) for name in names)) if all(name in metrics for name in names) else None

    def describe(self, of: str = "training answer") -> list[str]:
        """Returns a line with the counts, and then a warning with its remedy for each large one."""
        if not (self.widened_labels or self.lost_to_focus or self.lost_to_windows):
            return [f"Of {counted(self.train_answers, of)}, none is cut or lost."]
        lines = [
            f"Of {counted(self.train_answers, of)}, training widens {self.widened_labels:,} to whole words, "
            f"misses {self.lost_to_focus:,} outside the sentences that it reads, "
            f"and misses {self.lost_to_windows:,} that no window holds whole."
        ]
        for name, (wording, limit, remedy) in FINDINGS.items():
            if (share := getattr(self, name) / max(self.train_answers, 1)) > limit:
                lines.append(f"warning: {share:.0%} of the training answers are {wording}. {remedy}.")
        return lines


def widened_focus(data: EncodedSplit, config: WindowConfig) -> WindowConfig:
    """Returns the config, with a focus that would lose most training answers doubled until it keeps four in five."""
    length, answers = config.focus_length, _answers_in(data)
    if length is None or not data.texts.tokens["boundary"][:1].any():  # Runs under the basic rules never widen.
        return config
    limit = WIDENS_ABOVE
    while answers - _answers_in(focused(data, length)) > limit * answers:
        length, limit = 2 * length, WIDENS_UNTIL
    return config.model_copy(update={"focus_length": length})


def _answers_in(data: EncodedSplit) -> int:
    return int((data.labels["first"] != UNPLACED).sum())


def preview_labels(
    train: Split, learn: Callable[[list[str], list[str]], AnyTokenizer], config: WindowConfig
) -> tuple[LabelAudit, list[str]]:
    """Audits the labels before any training, and returns the audit with its lines for the user.

    Of large data it takes a sample, to be quick. `learn` gives the tokenizer from the contexts and the questions.
    """
    sample = _sample_of(train)
    tokenizer = learn([each.text for each in sample.contexts], [each.text for each in sample.questions])
    data = EncodedSplit.encode(sample, tokenizer)
    widened = widened_focus(data, config)
    audit = LabelAudit.of(data, widened)
    is_whole = len(sample.questions) == len(train.questions)
    lines = audit.describe("training answer" if is_whole else "sampled training answer")
    if widened != config:
        lost = LabelAudit.of(data, config).lost_to_focus
        lines.append(
            f"note: focus_length {config.focus_length} would lose {lost:,} of them, "
            f"so it widens to {widened.focus_length}."
        )
    return audit, lines


def _sample_of(train: Split) -> Split:
    """Samples whole contexts with their questions, so that few are tokenized."""
    characters = sum(len(context.text) for context in train.contexts)
    share = min(1, SAMPLE_QUESTIONS / len(train.questions), SAMPLE_CHARACTERS / characters)
    chosen = set(fixed_subset(len(train.contexts), max(1, round(share * len(train.contexts)))))
    return train.select(question for question in train.questions if question.context in chosen)
