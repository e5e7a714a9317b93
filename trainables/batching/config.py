"""The settings for windows."""

from typing import Self

from pydantic import Field, model_validator

from trainables.core.settings import Settings

MARKERS_PER_WINDOW = 2
"""The special tokens of a window: one CLS and one SEP. A hub encoder may have more."""


class WindowConfig(Settings):
    """How a question and its context are cut into model inputs, and how much of the context is read."""

    window_length: int = Field(384, ge=16)
    """The most tokens in one input, counting the question and the special tokens."""
    stride: int = Field(192, ge=1)
    """The tokens from the start of one window to the next, where a context needs several."""
    question_length: int = Field(64, ge=1)
    """The most tokens that are read of a question. Of a longer one, the part that asks is read."""
    question_first: bool = True
    """Whether the question comes before the context in a window, or after it as in paper 1."""
    crop_length: int | None = Field(None, ge=16)
    """If set, training takes one window of this length a question, placed at random around its answer."""
    focus_length: int | None = Field(None, ge=1)
    """If set, only the sentences that match the question best are read, as many as fit this many tokens."""
    passages: int | None = Field(None, ge=1)
    """If set, each question reads only this many windows of its context: the best by BM25."""

    @model_validator(mode="after")
    def _windows_leave_no_gap(self) -> Self:
        overhead = self.question_length + MARKERS_PER_WINDOW
        if self.stride > self.window_length - overhead:
            raise ValueError(
                f"stride {self.stride} would skip text: window_length {self.window_length} with question_length "
                f"{self.question_length} holds {self.window_length - overhead} context tokens. "
                "Lower stride or question_length, or raise window_length"
            )
        if self.crop_length is not None and not overhead < self.crop_length <= self.window_length:
            raise ValueError(
                f"crop_length {self.crop_length} must be above question_length + 2 ({overhead}) "
                f"and at most window_length ({self.window_length}), or null"
            )
        return self
