"""The settings for windows."""

from typing import Self

from pydantic import Field, model_validator

from trainables.core.settings import Settings
from trainables.core.wording import counted

MARKERS_PER_WINDOW = 2
"""The special tokens of a window: one CLS and one SEP. A hub encoder may have more."""


class WindowConfig(Settings):
    """How a question and its context are cut into model inputs, and how much of the context is read.

    A context that does not fit one input is read in overlapping windows. In training, a window without the whole answer
    counts as unanswerable. `focus_length` and `passages` save time by reading less, and the saved model keeps both. A
    dev question whose answer is not read still counts against the score, and is counted in `answers_out_of_focus`.
    """

    window_length: int = Field(384, ge=16)
    """The most tokens in one input, counting the question and the special tokens."""
    stride: int = Field(192, ge=1)
    """The tokens from the start of one window to the start of the next.

    It may be at most `window_length` less `question_length` less 2, so that no text is skipped.
    """
    question_length: int = Field(64, ge=1)
    """The most tokens that are read of a question. Of a longer one, the sentences that ask are read."""
    question_first: bool = True
    """Whether the question comes before the context in a window."""
    crop_length: int | None = Field(None, ge=16)
    """If set, training takes one window of this length for each question, placed at random around its answer.

    Evaluation still reads everything. Spantune's own encoder needs rotary positions for this.
    """
    focus_length: int | None = Field(None, ge=1)
    """If set, only the sentences that best match the question are read, up to this many tokens.

    The best sentence is always read, and rare words weigh more in the match. A question whose answer lies elsewhere is
    not trained on. If that would lose over half of the training answers, the length is doubled until it keeps four in
    five, except for a student.
    """
    passages: int | None = Field(None, ge=1)
    """If set, each question reads only this many windows of a long context, the best by BM25.

    Training also keeps every window that holds an answer.
    """

    @model_validator(mode="after")
    def _windows_leave_no_gap(self) -> Self:
        overhead = self.question_length + MARKERS_PER_WINDOW
        if self.stride > self.window_length - overhead:
            raise ValueError(
                f"stride {self.stride} would skip text: window_length {self.window_length} with question_length "
                f"{self.question_length} holds {counted(self.window_length - overhead, 'context token')}. "
                "Lower stride or question_length, or raise window_length"
            )
        if self.crop_length is not None and not overhead < self.crop_length <= self.window_length:
            raise ValueError(
                f"crop_length {self.crop_length} must be above question_length + 2 ({overhead}) "
                f"and at most window_length ({self.window_length}), or null"
            )
        return self
