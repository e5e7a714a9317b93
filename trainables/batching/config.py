"""Settings for windows."""

from typing import Self

from pydantic import Field, model_validator

from trainables.core.settings import Settings

MARKERS_PER_WINDOW = 2
"""One CLS and one SEP. A hub encoder may have more."""


class WindowConfig(Settings):
    window_length: int = Field(384, ge=16)
    stride: int = Field(192, ge=1)
    question_length: int = Field(64, ge=1)
    question_first: bool = True
    crop_length: int | None = Field(None, ge=16)
    focus_length: int | None = Field(None, ge=1)
    passages: int | None = Field(None, ge=1)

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
